"""Reads the result files of Promptfoo. Start at `reader.py`."""
