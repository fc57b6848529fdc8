"""One machine as both host and control plane."""
