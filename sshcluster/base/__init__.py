"""Frozen values and small helpers that every other folder may use."""
