"""The rules, as pure functions: no I/O, clock or randomness. Internal: import `evalledger` instead."""
