"""Mixed preference optimisation (MPO) against citing imaging, and its comparison with cheaper remedies."""
