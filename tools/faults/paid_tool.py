"""The paid tool: an MCP server on the official SDK, which keeps its own count of what it was asked."""

import asyncio
import socket
from collections import Counter
from decimal import Decimal
from threading import Thread
from typing import Any

import uvicorn
from mcp.server.mcpserver import MCPServer

from evalledger_kernel.canonical import canonical, digest

FEE = Decimal("0.002")
# Past the size at which the ledger keeps a document in its content folder.
LONG_TEXT = "long " * 14_000
# The row whose evidence is that long.
LONG_ROW = 7


class PaidTool:
    """The running tool. Each call takes `seconds`, which sets the workers' pace."""

    def __init__(self) -> None:
        self.calls, self.seconds = Counter[str](), 0.0
        server = MCPServer("faults", log_level="CRITICAL")

        @server.tool()
        async def check(answer: str) -> dict[str, Any]:
            self.calls[answer] += 1
            text = LONG_TEXT if answer.endswith(f" {LONG_ROW}") else answer
            await asyncio.sleep(self.seconds)
            source = {"id": "1", "content": text, "hash": digest(canonical(text))}
            return {"measurement": {"disposition": "scored", "value": 1}, "sources": [source], "usedSourceIds": ["1"]}

        self.schema_hash = digest(canonical(asyncio.run(server.list_tools())[0].input_schema))
        listener = socket.socket(proto=socket.IPPROTO_TCP)
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        self.port: int = listener.getsockname()[1]
        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        Thread(target=uvicorn.Server(config).run, args=[[listener]], daemon=True).start()

    def config(self, url: str) -> dict[str, Any]:
        """Returns a config.yaml that reaches the tool at that URL."""
        tools = {"check": {"schemaHash": self.schema_hash, "classification": "data", "feeUsd": str(FEE)}}
        return {
            "connectors": {"paid": {"url": f"{url}/mcp", "tools": tools}},
            "concurrency": 2,
            "teams": {"default": {"allowedTools": ["tool:paid/check"], "capture": "full"}},
        }

    @property
    def evaluator(self) -> dict[str, Any]:
        arguments = {"answer": {"fromPointer": "/output"}}
        validator = {"toolResourceId": "tool:paid/check", "schemaHash": self.schema_hash, "arguments": arguments}
        return {"id": "paid", "score": {"name": "paid", "type": "boolean"}, "toolValidator": validator}
