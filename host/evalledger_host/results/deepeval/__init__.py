"""Reads the result files of DeepEval. Start at `reader.py`."""
