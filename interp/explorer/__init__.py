"""The explorer: layers, phrases and steering, by hand in JupyterLab."""
