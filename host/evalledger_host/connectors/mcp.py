"""One MCP server. Its tools are listed afresh before calls, and a call that may have run is never sent again."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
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

from evalledger_host.connectors.credentials import not_configured, secret_in
from evalledger_host.connectors.exchange import NotRunError, exchange
from evalledger_host.connectors.mcp_http import sdk_client
from evalledger_host.connectors.stdio import stdio_transport
from evalledger_host.grants.config import Authority
from evalledger_host.grants.upstreams import Upstream
from evalledger_kernel.grading.calls import UNFINISHED, why_unfinished
from evalledger_kernel.grading.values import ExecutionError

MAX_LISTING_BYTES = 4 << 20

_LISTING_MS = 30_000
# Calls that share a listing also share the append of their permits, so in a busy pass it pays to let them gather.
_GATHER_A_CALL = 0.004
_LONGEST_GATHER = 0.02
_CLOSING_MS = 5_000
_MAX_PAGES = 1_000
# A server that forgets each session at once is not asked for ever.
_SESSIONS_A_REQUEST = 3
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
    raise ExecutionError("response_too_large", f"its list of tools passes {_MAX_PAGES:,} pages")


def _cause(error: BaseException) -> BaseException:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


@dataclass
class _Link:
    """A session lives in a task of its own, which ends once it is `retired` and no call is using it."""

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


class Connection:
    """`errors` takes a child's standard error, which is otherwise dropped: it may quote what the tool was sent."""

    def __init__(self, name: str, authority: Authority, errors: IO[bytes] | None = None) -> None:
        self._name, self._authority, self._errors = name, authority, errors
        self._link: _Link | None = None
        self._holders: set[asyncio.Task[None]] = set()
        self._listing: asyncio.Task[dict[str, Tool]] | None = None
        self._next_listing: asyncio.Task[dict[str, Tool]] | None = None
        self._askers = self._shared_by = 0
        self._is_silent, self.secret = False, ""

    async def _transport(self, held: AsyncExitStack) -> Any:
        if (connector := self._authority.config.connectors.get(self._name)) is None:
            raise not_configured(f"connector `{self._name}`", self._authority)
        self.secret = secret_in(connector.secret, self._authority)
        if not connector.url:
            given = {connector.secret: self.secret} if connector.secret else {}
            variables = get_default_environment() | connector.env | given
            return stdio_transport(connector.command, variables, self._authority.path.parent, self._errors)
        headers = Upstream(self._name, connector.url, "http", self.secret, connector.header).credential
        client = await held.enter_async_context(sdk_client(headers))
        # The client caps the whole response, at more than the SDK would allow one event.
        return streamable_http_client(
            connector.url, http_client=client, keep_open_on_network_error=True, max_sse_event_size=None
        )

    async def _hold(self, link: _Link) -> None:
        try:
            async with AsyncExitStack() as held:
                async with exchange(MAX_LISTING_BYTES, _LISTING_MS):
                    client = Client(await self._transport(held), cache=None, middleware=[_only_completed])
                    await held.enter_async_context(client)
                link.session.set_result(client.session)
                await link.idle.wait()
                async with exchange(MAX_LISTING_BYTES, _CLOSING_MS):
                    await held.aclose()
        except Exception as error:
            link.retired = True
            if not link.session.done():
                link.session.set_exception(_cause(error))

    @asynccontextmanager
    async def _using(self, link: _Link) -> AsyncIterator[ClientSession]:
        link.users += 1
        try:
            yield await asyncio.shield(link.session)
        finally:
            link.users -= 1
            link.close_if_unused()

    def _current(self) -> _Link:
        if self._link is None or self._link.retired:
            self._link = _Link(asyncio.get_running_loop().create_future(), asyncio.Event())
            self._holders.add(holder := asyncio.create_task(self._hold(self._link)))
            holder.add_done_callback(self._holders.discard)
        return self._link

    async def _list_in_a_session(self) -> dict[str, Tool]:
        for _ in range(_SESSIONS_A_REQUEST):
            link = self._current()
            try:
                async with self._using(link) as session, exchange(MAX_LISTING_BYTES, _LISTING_MS):
                    return await _all_pages(session)
            except Exception as error:
                link.retire()
                if not isinstance(error, SessionNotFoundError):
                    raise
        raise NotRunError("unreachable", "it forgets each new session")

    async def _list(self, earlier: asyncio.Task[Any] | None) -> dict[str, Tool]:
        if earlier:
            await asyncio.wait([earlier])
            await asyncio.sleep(min(_GATHER_A_CALL * (self._shared_by - 1), _LONGEST_GATHER))
        self._shared_by, self._askers = self._askers, 0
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
        """From a listing that began after this was asked, and that everyone who asked meanwhile shares."""
        if self._is_silent:  # Every further call would wait as long.
            raise NotRunError("not_answering", f"connector `{self._name}` did not list its tools in time")
        self._askers += 1
        if self._next_listing is None:
            self._next_listing = asyncio.create_task(self._list(self._listing))
            self._next_listing.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(self._next_listing)

    async def _send(self, link: _Link, request: CallToolRequest, limit: int, timeout_ms: int) -> dict[str, Any]:
        """Sends it below `call_tool`, which would send it again if the server asked for more input."""
        try:
            # A 503 may come from something in front of the server, after the tool has run.
            async with self._using(link) as session, exchange(limit, timeout_ms, busy=[429]) as sent:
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
        for _ in range(_SESSIONS_A_REQUEST):
            if self._link is None or self._link.retired or not self._link.session.done():
                listed = (await self.tools()).get(tool.name)
                if listed is None or listed.input_schema != tool.input_schema:
                    code = "schema_drift" if listed else "tool_missing"
                    raise NotRunError(code, f"connector `{self._name}` has restarted without `{tool.name}` as it was")
            link = self._link
            if link and not link.retired and link.session.done():
                try:
                    return await self._send(link, request, limit, timeout_ms)
                except SessionNotFoundError:
                    link.retire()
        raise NotRunError("unreachable", f"connector `{self._name}` lost each session before the call")

    async def aclose(self) -> None:
        for listing in filter(None, [self._listing, self._next_listing]):
            listing.cancel()
        if link := self._link:
            link.idle.set()
            for holder in self._holders if not link.session.done() else ():
                holder.cancel()
        with suppress(ValueError):  # There is none.
            await asyncio.wait(self._holders)
