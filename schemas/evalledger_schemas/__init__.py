"""Models of every document that crosses a boundary. Internal: import `evalledger` instead."""
