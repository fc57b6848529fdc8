"""Confining a runner, watching it, and taking its output."""
