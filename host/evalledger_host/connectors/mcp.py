"""One MCP server. Its tools are listed afresh before calls, and a call is sent once, whatever comes back."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from mcp import Client, ClientSession
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from mcp_types import (
    CONNECTION_CLOSED,
    PARSE_ERROR,
    CallToolRequest,
    CallToolRequestParams,
    PaginatedRequestParams,
    Tool,
)
from pydantic import TypeAdapter

from evalledger_host.connectors.credentials import not_configured, secret_in
from evalledger_host.connectors.exchange import NotRunError, exchange
from evalledger_host.connectors.http import guarded_client
from evalledger_host.connectors.stdio import stdio_transport
from evalledger_host.grants.config import Authority
from evalledger_host.grants.upstreams import Upstream
from evalledger_kernel.grading.values import ExecutionError

MAX_LISTING_BYTES = 4 << 20

_LISTING_MS = 30_000
# Calls that share a listing also share the append of their permits, so in a busy pass it pays to let them gather.
_GATHER_A_CALL = 0.004
_LONGEST_GATHER = 0.02
_CLOSING_MS = 5_000
_ANY_RESULT: TypeAdapter[Any] = TypeAdapter(dict[str, Any])

# The SDK quotes what it could not parse, and that may be evidence.
for _name in ("mcp", "client", "httpx2"):
    logging.getLogger(_name).propagate = False
    logging.getLogger(_name).addHandler(logging.NullHandler())


def _cause(error: BaseException) -> BaseException:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


@dataclass
class _Link:
    """A session lives in a task of its own, which ends once it is `retired` and no call is using it."""

    session: asyncio.Future[ClientSession]
    idle: asyncio.Event
    users: int = 0
    retired: bool = False

    def close_if_unused(self) -> None:
        if self.retired and not self.users:
            self.idle.set()


class Connection:
    """`errors` takes a child's standard error, which is otherwise dropped: it may quote what the tool was sent."""

    def __init__(self, name: str, authority: Authority, errors: IO[bytes] | None = None, seconds: int = 60) -> None:
        self._seconds = seconds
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
        client = await held.enter_async_context(guarded_client(headers, self._seconds))
        # The client caps the whole response, at more than the SDK would allow one event.
        return streamable_http_client(
            connector.url, http_client=client, keep_open_on_network_error=True, max_sse_event_size=None
        )

    async def _hold(self, link: _Link) -> None:
        try:
            async with AsyncExitStack() as held:
                async with exchange(MAX_LISTING_BYTES, _LISTING_MS):
                    client = await held.enter_async_context(Client(await self._transport(held), cache=None))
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

    async def _list(self, earlier: asyncio.Task[Any] | None) -> dict[str, Tool]:
        if earlier:
            await asyncio.wait([earlier])
            await asyncio.sleep(min(_GATHER_A_CALL * (self._shared_by - 1), _LONGEST_GATHER))
        self._shared_by, self._askers = self._askers, 0
        self._listing, self._next_listing = self._next_listing, None
        link, tools, cursor = self._current(), dict[str, Tool](), None
        try:
            async with self._using(link) as session, exchange(MAX_LISTING_BYTES, _LISTING_MS):
                while True:
                    found = await session.list_tools(params=PaginatedRequestParams(cursor=cursor) if cursor else None)
                    tools |= {tool.name: tool for tool in found.tools}
                    if not (cursor := found.next_cursor):
                        return tools
        except Exception as error:
            link.retired = True
            link.close_if_unused()
            if isinstance(error, ExecutionError) and error.code == "timed_out":
                self._is_silent = True
            elif isinstance(error, ExecutionError):
                raise NotRunError(error.code, f"connector `{self._name}`: {error.message}") from None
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

    async def call(self, tool: str, arguments: dict[str, Any], limit: int, timeout_ms: int) -> dict[str, Any]:
        """Below `call_tool`, which would send it again if the server asked for more input."""
        if (link := self._link) is None or link.retired or not link.session.done():
            raise NotRunError("unreachable", f"the connection to `{self._name}` was lost before the call")
        request = CallToolRequest(params=CallToolRequestParams(name=tool, arguments=arguments))
        try:
            async with self._using(link) as session, exchange(limit, timeout_ms):
                result: dict[str, Any] = await session.send_request(request, _ANY_RESULT)
            return result
        except MCPError as error:
            code = {CONNECTION_CLOSED: "connection_lost", PARSE_ERROR: "invalid_result"}.get(error.code, "tool_failed")
            raise ExecutionError(code, f"the call failed: {error.message}") from None
        except ValueError:
            raise ExecutionError("invalid_result", "the answer is not the result of an MCP tool") from None

    async def aclose(self) -> None:
        for listing in filter(None, [self._listing, self._next_listing]):
            listing.cancel()
        if link := self._link:
            link.idle.set()
            for holder in self._holders if not link.session.done() else ():
                holder.cancel()
        with suppress(ValueError):  # There is none.
            await asyncio.wait(self._holders)
