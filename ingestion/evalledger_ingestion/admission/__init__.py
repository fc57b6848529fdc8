"""The one way into the log."""
