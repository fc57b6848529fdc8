"""Signed events: keys, envelopes, chains, the lifecycle, and the history that they make."""
