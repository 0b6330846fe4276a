"""The one owner of caching, batching, progress and Ray."""
