"""What a host lets a workflow have: secrets, destinations, mounts and money."""
