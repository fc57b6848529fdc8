"""The MCP SDK's own server on loopback, with the tools that the grading tests configure."""

import socket
import threading

import mcp_types as types
import uvicorn
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError
from starlette.responses import Response

from tests.support.cli import eventually
from tests.support.fake_tool import SCHEMA, verdict

ADVICE = "`answer` must be an order's number"


class SdkServer:
    """A running MCP server.

    With `has_sessions` it speaks only the protocol's older versions, and `forget` ends every session so far.
    """

    def __init__(self, has_sessions=False):
        self.calls, self.cursors = [], []
        self.sessions, self._forgotten = set(), set()
        self.schema = SCHEMA
        self.before_call = None
        self._has_sessions = has_sessions
        self._app = Server("kb", on_list_tools=self._list, on_call_tool=self._call).streamable_http_app()
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        config = uvicorn.Config(self._serve, interface="asgi3", log_config=None, timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)

    def __enter__(self):
        self._thread.start()
        eventually(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()

    def forget(self):
        self._forgotten |= self.sessions

    async def _serve(self, scope, receive, send):
        if scope["type"] != "http" or not self._has_sessions:
            return await self._app(scope, receive, send)
        headers = dict(scope["headers"])
        if headers.get(b"mcp-protocol-version", b"") >= b"2026":
            return await Response(status_code=400)(scope, receive, send)
        first = await receive()
        if self.before_call and b"tools/call" in first.get("body", b""):
            self.before_call()
        session = headers.get(b"mcp-session-id")
        if session in self._forgotten:
            headers[b"mcp-session-id"] = b"0" * 32
        elif session:
            self.sessions.add(session)
        unread = [first]

        async def receive_again():
            return unread.pop() if unread else await receive()

        return await self._app(scope | {"headers": list(headers.items())}, receive_again, send)

    async def _list(self, _, params):
        """Lists `check` on a second page, whose cursor is empty."""
        cursor = params.cursor if params else None
        self.cursors.append(cursor)
        names, following = (["act"], "") if cursor is None else (["check"], None)
        tools = [types.Tool(name=name, input_schema=self.schema) for name in names]
        return types.ListToolsResult(tools=tools, next_cursor=following)

    async def _call(self, _, params):
        answer = params.arguments["answer"]
        self.calls.append(answer)
        if answer == "asks":
            return types.InputRequiredResult(request_state="awaiting-approval")
        if answer == "wrong":
            raise MCPError(types.INVALID_PARAMS, ADVICE, {"field": "answer"})
        if answer == "breaks":
            raise MCPError(types.INTERNAL_ERROR, "the database is away")
        return types.CallToolResult(content=[], structured_content=verdict())
