"""Reads the results of lm-evaluation-harness."""
