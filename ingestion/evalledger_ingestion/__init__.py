"""The only writer of the ledger. Internal: import `evalledger` instead."""
