"""The outputs of `interp scaffold`."""
