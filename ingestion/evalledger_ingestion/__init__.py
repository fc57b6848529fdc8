"""Writes the ledger: admits events, stores content and signs checkpoints.

Nothing else writes it. This package is internal: import `evalledger` instead.
"""
