"""Runs the embedded PostgreSQL, which starts with the first command that needs it and stops after the last."""
