"""Replays a team's whole log, trusting neither the server nor its database."""
