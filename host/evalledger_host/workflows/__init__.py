"""Turns the files that a team writes into a pinned workflow version, and reviews it."""
