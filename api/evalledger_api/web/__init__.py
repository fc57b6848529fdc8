"""The HTTP layer that the public and internal listeners share: errors, limits, authentication, logs and metrics."""
