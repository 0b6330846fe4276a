"""What is kept on disk: the cache of per-prompt results, and owner-only files."""
