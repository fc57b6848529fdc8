"""The host's own calls to MCP servers and to judges' models: each sent once, within a size and a time."""
