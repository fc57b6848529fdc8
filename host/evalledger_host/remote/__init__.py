"""Reaching a ledger over HTTP."""
