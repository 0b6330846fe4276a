"""Is a direction causal? Edits of held-out units, their controls, and patching."""
