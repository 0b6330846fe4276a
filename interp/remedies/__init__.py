"""Mixed preference optimisation (MPO) against citing imaging, and its comparison with cheaper remedies."""

TERMS = ("sigmoid", "bco_pair", "sft")
