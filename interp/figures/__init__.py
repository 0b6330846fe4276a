"""Figures and tables for a paper, from the aggregate tables of finished runs. No model is loaded."""
