"""Decides commands: given the team's state and a request, returns the events to record, or refuses.

Asking for what already holds gives no events. Ingestion loads the state, and signs and stores the result.
"""
