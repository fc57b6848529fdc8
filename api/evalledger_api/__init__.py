"""HTTP, and the operations behind it. Internal: import `evalledger` instead."""
