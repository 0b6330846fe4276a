"""The core analyses: capture, shift, lens, direction, null, phrase probe and response curve."""
