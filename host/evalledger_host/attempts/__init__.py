"""Runs one attempt at a suite and decides its status. Nothing here signs or records it."""
