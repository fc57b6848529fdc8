"""The public API: clients ask and read. No client can write or sign an event of its own here."""
