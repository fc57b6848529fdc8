"""Decides what a host lets a workflow have: secrets, network destinations, mounts, tools and money."""
