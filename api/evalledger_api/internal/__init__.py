"""The internal listener: for hosts alone, and the only way for an event to come in."""
