"""The outputs of `interp steer`."""
