"""An MCP server with one tool, which looks an order up."""

from mcp.server.mcpserver import MCPServer

ORDERS = {"A-17": "shipped", "B-42": "waiting for payment", "C-03": "delivered"}

server = MCPServer("orders")


@server.tool()
def look_up(order: str) -> dict[str, str]:
    return {"order": order, "status": ORDERS.get(order, "unknown")}


if __name__ == "__main__":
    server.run()
