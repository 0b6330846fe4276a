"""Statistics on arrays, with no knowledge of models or patients."""
