"""Runs that a client requested, made by a worker."""
