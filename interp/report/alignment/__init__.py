"""The files and pages of `interp align`."""
