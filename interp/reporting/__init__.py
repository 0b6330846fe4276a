"""Run folders: how a run is written to one, and checked when it is read. It knows no feature."""
