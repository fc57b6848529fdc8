"""Reads the results of Harbor."""
