"""Reads the frameworks' own result files into rows."""
