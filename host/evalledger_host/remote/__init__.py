"""Reaches a ledger over HTTP."""
