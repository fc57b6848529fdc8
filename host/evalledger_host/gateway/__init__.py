"""The proxy that is a sandbox's only way out. It adds real credentials, meters each call and enforces the budget."""
