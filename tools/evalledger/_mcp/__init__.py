"""Serves some of the client's operations to a coding agent, as MCP tools."""
