"""Reads the results of pytest."""
