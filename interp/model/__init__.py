"""Loading, tokenising and running models. The only layer that knows transformers' internals."""
