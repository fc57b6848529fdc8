"""Builds reports of runs and comparisons through the public operations, so that it needs no database."""
