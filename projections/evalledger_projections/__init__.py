"""Keeps the projections, which can be rebuilt from the log, and queries them.

They hold no content. This package is internal: import `evalledger` instead.
"""
