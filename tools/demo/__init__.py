"""What `make console` runs. It is not installed."""
