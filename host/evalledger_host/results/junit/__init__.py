"""Reads the results of JUnit XML."""
