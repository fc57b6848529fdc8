"""Runs the ledger, its keys and a worker on this machine, with no server."""
