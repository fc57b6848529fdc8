"""Reads the results of Ragas."""
