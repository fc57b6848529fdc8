"""The auditor, which replays a team's whole log and trusts neither the server nor its database."""
