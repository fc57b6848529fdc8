"""The public API: clients ask and read. Nothing here appends an event that a host did not sign."""
