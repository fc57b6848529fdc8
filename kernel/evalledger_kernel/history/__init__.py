"""Checks each event against the streams that came before it. `event_types` declares every type of event."""
