"""Stores captured spans, and the protected documents that are made from them."""
