"""Connects to PostgreSQL, migrates its schema, and reads the stored log."""
