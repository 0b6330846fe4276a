"""From a T1 scan to regional volumes, text and a plot. Modules that need the `mri` extra are imported on use."""
