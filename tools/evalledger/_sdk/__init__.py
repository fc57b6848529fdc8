"""The SDK: the public API as typed methods, on a server or on this home's own ledger."""
