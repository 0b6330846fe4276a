"""Shortcuts. Each is used only after it has equalled the plain pass on the model at hand."""
