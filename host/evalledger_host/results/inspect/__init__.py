"""Reads the logs of Inspect AI. Start at `reader.py`."""
