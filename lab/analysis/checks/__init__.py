"""Checks for harm: what a model has lost against the one that it started from."""
