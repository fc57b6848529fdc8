"""The observation store, and the protected documents that are made from its spans."""
