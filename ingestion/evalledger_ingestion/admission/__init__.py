"""Checks events and appends them to the log. There is no other way to write it."""
