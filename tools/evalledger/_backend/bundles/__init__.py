"""Answers the API's reads from verified bundles, so that a command works on them with no ledger."""
