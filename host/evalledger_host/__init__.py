"""The trusted host: it packs, runs, reads, decides and signs. Internal: import `evalledger` instead."""
