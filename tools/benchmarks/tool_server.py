"""An MCP server, on the official SDK, whose one tool takes 50 ms. It prints its address, and ends with its input."""

import asyncio
import hashlib
import os
import socket
import sys
import threading
from typing import Any

import uvicorn
from mcp.server.mcpserver import MCPServer

server = MCPServer("benchmark", log_level="ERROR")
_SOURCE = {"id": "1", "content": "text", "hash": "sha256:" + hashlib.sha256(b'"text"').hexdigest()}


@server.tool()
async def check(answer: str) -> dict[str, Any]:
    await asyncio.sleep(0.05)
    return {"measurement": {"disposition": "scored", "value": 1}, "sources": [_SOURCE], "usedSourceIds": ["1"]}


def _end_with_input() -> None:
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    listener = socket.socket(proto=socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen(256)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    threading.Thread(target=_end_with_input, daemon=True).start()
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
