"""Lists and calls the tools of one MCP server.

The tools are listed afresh before calls, and a call that may have run is never sent again.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import IO, Any

from mcp import Client, ClientSession
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
    PARSE_ERROR,
    CallToolRequest,
    CallToolRequestParams,
    ErrorData,
    PaginatedRequestParams,
    Tool,
)
from pydantic import TypeAdapter

from evalledger_host.connectors.endpoints import not_configured, read_secret
from evalledger_host.connectors.exchange import NotRunError, exchange
from evalledger_host.connectors.mcp_http import sdk_client
from evalledger_host.connectors.stdio import stdio_transport
from evalledger_host.grants.config import HostEnvironment
from evalledger_host.grants.upstreams import Upstream
from evalledger_kernel.grading.calls import UNFINISHED, why_unfinished
from evalledger_kernel.grading.values import ExecutionError

MAX_LISTING_BYTES = 4 << 20

_LISTING_MS = 30_000
# Calls that share a listing also share the append of their permits, so a busy grading pass lets them gather.
_GATHER_SECONDS_PER_CALL = 0.004
_MAX_GATHER_SECONDS = 0.02
_CLOSING_MS = 5_000
_MAX_PAGES = 1_000
# A server that forgets each session at once is not asked for ever.
_MAX_SESSIONS_PER_REQUEST = 3
_ANY_RESULT: TypeAdapter[Any] = TypeAdapter(dict[str, Any])

# The SDK quotes what it could not parse, and that may be evidence.
for _name in ("mcp", "client", "httpx2"):
    logging.getLogger(_name).propagate = False
    logging.getLogger(_name).addHandler(logging.NullHandler())


class RpcError(ExecutionError):
    """A call ended in a JSON-RPC error. With `is_rejection` the server declined that call, and has not failed."""

    def __init__(self, error: ErrorData, status: int | None) -> None:
        super().__init__("tool_failed", f"the call failed: {error.message}")
        self.error = error
        if status is None or status < 300:
            self.is_rejection = error.code not in (INVALID_REQUEST, INTERNAL_ERROR)
        else:
            self.is_rejection = status < 500 and error.code in (INVALID_PARAMS, MISSING_REQUIRED_CLIENT_CAPABILITY)


class UnfinishedError(ExecutionError):
    """The server's result is not that of a completed call. `kind` is a key of `UNFINISHED`."""

    def __init__(self, kind: str) -> None:
        super().__init__("invalid_result", UNFINISHED[kind])
        self.kind = kind


async def _only_completed(message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """Checks a call's result as it arrived. Later, the SDK drops `resultType` if the session's protocol is older."""
    result = await send(message)
    if message.method == "tools/call" and (kind := why_unfinished(result)):
        raise UnfinishedError(kind)
    return result


async def _all_pages(session: ClientSession) -> dict[str, Tool]:
    """Lists every tool. An empty cursor is a cursor, though some servers mean by it that nothing follows."""
    tools: dict[str, Tool] = {}
    followed: set[str] = set()
    cursor = None
    for _ in range(_MAX_PAGES):
        try:
            page = await session.list_tools(params=None if cursor is None else PaginatedRequestParams(cursor=cursor))
        except MCPError as error:
            if cursor == "" and error.code == INVALID_PARAMS:
                return tools
            raise
        has_more_tools = any(tool.name not in tools for tool in page.tools)
        tools |= {tool.name: tool for tool in page.tools}
        cursor = page.next_cursor
        if cursor is None or (cursor in followed and not has_more_tools):
            return tools
        followed.add(cursor)
    raise ExecutionError("response_too_large", f"its list of tools has more than {_MAX_PAGES:,} pages")


def _root_cause(error: BaseException) -> BaseException:
    return _root_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


@dataclass
class _SessionHandle:
    """A session that runs in a task of its own, and closes once it is `retired` and no call is using it."""

    session: asyncio.Future[ClientSession]
    idle: asyncio.Event
    users: int = 0
    retired: bool = False

    def retire(self) -> None:
        self.retired = True
        self.close_if_unused()

    def close_if_unused(self) -> None:
        if self.retired and not self.users:
            self.idle.set()


class McpConnection:
    """A connection to one connector's MCP server, which opens sessions as they are needed.

    `errors` takes a child process's standard error. That is otherwise dropped, because it may quote what the tool was
    sent.
    """

    def __init__(self, name: str, host_env: HostEnvironment, errors: IO[bytes] | None = None) -> None:
        self._name = name
        self._host_env = host_env
        self._errors = errors
        self._handle: _SessionHandle | None = None
        self._session_tasks: set[asyncio.Task[None]] = set()
        self._listing: asyncio.Task[dict[str, Tool]] | None = None
        self._next_listing: asyncio.Task[dict[str, Tool]] | None = None
        self._waiting_callers = self._last_listing_callers = 0
        self._is_silent = False
        self.secret = ""

    async def _transport(self, stack: AsyncExitStack) -> Any:
        """Returns the SDK's transport for the connector, over a child's pipes or over HTTP."""
        if (connector := self._host_env.config.connectors.get(self._name)) is None:
            raise not_configured(f"connector `{self._name}`", self._host_env)
        self.secret = read_secret(connector.secret, self._host_env)
        if not connector.url:
            given = {connector.secret: self.secret} if connector.secret else {}
            variables = get_default_environment() | connector.env | given
            return stdio_transport(connector.command, variables, self._host_env.path.parent, self._errors)
        headers = Upstream(self._name, connector.url, "http", self.secret, connector.header).credential
        client = await stack.enter_async_context(sdk_client(headers))
        # The client caps the whole response, at more than the SDK would allow one event.
        return streamable_http_client(
            connector.url, http_client=client, keep_open_on_network_error=True, max_sse_event_size=None
        )

    async def _run_session(self, handle: _SessionHandle) -> None:
        """Opens a session, keeps it until its handle is idle, and closes it."""
        try:
            async with AsyncExitStack() as stack:
                async with exchange(MAX_LISTING_BYTES, _LISTING_MS):
                    client = Client(await self._transport(stack), cache=None, middleware=[_only_completed])
                    await stack.enter_async_context(client)
                handle.session.set_result(client.session)
                await handle.idle.wait()
                async with exchange(MAX_LISTING_BYTES, _CLOSING_MS):
                    await stack.aclose()
        except Exception as error:
            handle.retired = True
            if not handle.session.done():
                handle.session.set_exception(_root_cause(error))

    @asynccontextmanager
    async def _use_session(self, handle: _SessionHandle) -> AsyncIterator[ClientSession]:
        handle.users += 1
        try:
            yield await asyncio.shield(handle.session)
        finally:
            handle.users -= 1
            handle.close_if_unused()

    def _current_handle(self) -> _SessionHandle:
        if self._handle is None or self._handle.retired:
            self._handle = _SessionHandle(asyncio.get_running_loop().create_future(), asyncio.Event())
            task = asyncio.create_task(self._run_session(self._handle))
            self._session_tasks.add(task)
            task.add_done_callback(self._session_tasks.discard)
        return self._handle

    async def _list_in_a_session(self) -> dict[str, Tool]:
        for _ in range(_MAX_SESSIONS_PER_REQUEST):
            handle = self._current_handle()
            try:
                async with self._use_session(handle) as session, exchange(MAX_LISTING_BYTES, _LISTING_MS):
                    return await _all_pages(session)
            except Exception as error:
                handle.retire()
                if not isinstance(error, SessionNotFoundError):
                    raise
        raise NotRunError("unreachable", "it forgets each new session")

    async def _list(self, earlier: asyncio.Task[Any] | None) -> dict[str, Tool]:
        """Lists the tools for all the waiting callers, after the `earlier` listing has ended."""
        if earlier:
            await asyncio.wait([earlier])
            await asyncio.sleep(min(_GATHER_SECONDS_PER_CALL * (self._last_listing_callers - 1), _MAX_GATHER_SECONDS))
        self._last_listing_callers, self._waiting_callers = self._waiting_callers, 0
        self._listing, self._next_listing = self._next_listing, None
        try:
            return await self._list_in_a_session()
        except Exception as error:
            if isinstance(error, ExecutionError) and error.code == "timed_out":
                self._is_silent = True
            elif isinstance(error, ExecutionError):
                wait = error.retry_after if isinstance(error, NotRunError) else None
                raise NotRunError(error.code, f"connector `{self._name}`: {error.message}", wait) from None
            raise NotRunError("unreachable", f"connector `{self._name}` did not start, or list its tools") from None

    async def tools(self) -> dict[str, Tool]:
        """Returns the server's tools, from a listing that began after this call.

        Callers that wait together share one listing.
        """
        if self._is_silent:  # Every further call would wait as long.
            raise NotRunError("not_answering", f"connector `{self._name}` did not list its tools in time")
        self._waiting_callers += 1
        if self._next_listing is None:
            self._next_listing = asyncio.create_task(self._list(self._listing))
            self._next_listing.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(self._next_listing)

    async def _send(
        self, handle: _SessionHandle, request: CallToolRequest, limit: int, timeout_ms: int
    ) -> dict[str, Any]:
        """Sends one tool call.

        It bypasses the SDK's `call_tool`, which would send it again if the server asked for more input.
        """
        try:
            # A 503 may come from something in front of the server, after the tool has run.
            async with self._use_session(handle) as session, exchange(limit, timeout_ms, busy=[429]) as sent:
                result: dict[str, Any] = await session.send_request(request, _ANY_RESULT)
            return result
        except SessionNotFoundError:
            raise
        except ConnectionClosedError as error:
            raise ExecutionError("connection_lost", f"the call failed: {error.message}") from None
        except MCPError as error:
            if error.code == PARSE_ERROR:
                raise ExecutionError("invalid_result", f"the call failed: {error.message}") from None
            raise RpcError(error.error, sent.status) from None
        except ValueError:
            raise ExecutionError("invalid_result", "the answer is not the result of an MCP tool") from None

    async def call(self, tool: Tool, arguments: dict[str, Any], limit: int, timeout_ms: int) -> dict[str, Any]:
        """Returns the result of a completed call. One that was refused for its session is repeated in a new one."""
        request = CallToolRequest(params=CallToolRequestParams(name=tool.name, arguments=arguments))
        for _ in range(_MAX_SESSIONS_PER_REQUEST):
            if self._handle is None or self._handle.retired or not self._handle.session.done():
                listed = (await self.tools()).get(tool.name)
                if listed is None or listed.input_schema != tool.input_schema:
                    code = "schema_drift" if listed else "tool_missing"
                    raise NotRunError(code, f"connector `{self._name}` has restarted without `{tool.name}` as it was")
            handle = self._handle
            if handle and not handle.retired and handle.session.done():
                try:
                    return await self._send(handle, request, limit, timeout_ms)
                except SessionNotFoundError:
                    handle.retire()
        raise NotRunError("unreachable", f"connector `{self._name}` lost each session before the call")

    async def aclose(self) -> None:
        for listing in filter(None, [self._listing, self._next_listing]):
            listing.cancel()
        if handle := self._handle:
            handle.idle.set()
            if not handle.session.done():
                for task in self._session_tasks:
                    task.cancel()
        if self._session_tasks:
            await asyncio.wait(self._session_tasks)
