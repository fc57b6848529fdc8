"""Asks questions of a subject that runs outside the runner's process: a command, an HTTP endpoint or a model."""
