"""A subject that is not in the runner's process, and is asked through the gateway."""
