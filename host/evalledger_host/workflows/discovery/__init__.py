"""Reads a project, without running any of it, to find its suite and what that suite needs."""
