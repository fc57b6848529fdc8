"""The ledger that a command uses: the one in this home, or the server that EVALLEDGER_SERVER names."""
