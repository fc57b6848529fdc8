"""The product's rules as pure functions, with no I/O, clock or randomness. Internal: import `evalledger` instead."""
