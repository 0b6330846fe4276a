"""The expert study: a blinded sheet of traces goes out, and ratings come back."""
