"""What the control plane records on people's behalf. Its events pass the same admission as a host's."""
