"""The internal listener, which serves hosts alone, and is the only way for their events to come in."""
