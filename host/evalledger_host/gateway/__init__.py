"""A sandbox's only way out. It adds real credentials, meters each call, and holds the attempt to its budget."""
