"""Simulates a loss of power at each write, by replaying the system calls that the real code made."""
