"""Who may change a gate, in which order, and which decisions count under it."""
