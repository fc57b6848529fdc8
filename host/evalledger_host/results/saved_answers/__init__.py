"""Reads saved answers and datasets, which are tables in CSV or JSONL. Start at `reader.py`."""
