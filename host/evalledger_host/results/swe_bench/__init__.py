"""Reads the results of SWE-bench."""
