"""The fault harness: it injects faults into a working ledger in seeded rounds, and checks the ledger after each."""
