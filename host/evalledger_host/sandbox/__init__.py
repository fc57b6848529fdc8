"""Starts a runner's command in a sandbox, holds it to its limits, and lists its output."""
