"""Reads the results of terminal-bench."""
