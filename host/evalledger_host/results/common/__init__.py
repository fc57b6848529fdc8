"""What every reader is built from: the interface in `format.py`, streaming JSON, and the spool that sorts rows."""
