"""Signed events: their keys and envelopes, and the order in which each kind of stream takes them."""
