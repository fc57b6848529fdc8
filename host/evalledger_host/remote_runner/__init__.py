"""Runs an attempt on another machine, which holds no host key."""
