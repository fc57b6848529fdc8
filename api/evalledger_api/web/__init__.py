"""What the two listeners share: problems, limits, the guard in front of each route, logs and metrics."""
