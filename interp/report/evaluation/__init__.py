"""An evaluation as findings, files and a page."""
