"""The one owner of caching, batching and progress."""
