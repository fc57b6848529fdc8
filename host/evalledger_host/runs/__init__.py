"""Makes a run from start to seal, for the command line and the worker alike."""
