"""The `evalledger` command line."""
