"""Makes the host's own calls to MCP servers and judges' models, each sent once and limited in size and time."""
