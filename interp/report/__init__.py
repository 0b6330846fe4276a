"""A run's findings as sentences, files and one HTML page."""
