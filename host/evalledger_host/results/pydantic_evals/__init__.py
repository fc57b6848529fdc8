"""Reads the results of pydantic-evals."""
