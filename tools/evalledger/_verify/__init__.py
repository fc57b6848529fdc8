"""Checks a bundle offline."""
