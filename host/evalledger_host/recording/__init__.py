"""Signing a run's record, step by step, into a ledger or a bundle."""
