"""Reads the results of Google ADK."""
