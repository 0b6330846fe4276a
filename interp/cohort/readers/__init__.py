"""From each kind of file to a table of text."""
