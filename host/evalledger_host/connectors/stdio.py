"""An MCP transport over a child process's pipes.

Unlike the SDK's own, it drops a line that is too long instead of holding it in memory.
"""

import asyncio
import os
import re
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self

import anyio
from anyio.streams.memory import MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCError, JSONRPCRequest, JSONRPCResponse, jsonrpc_message_adapter

from evalledger_host.connectors.exchange import CURRENT_EXCHANGE, Exchange, NotRunError
from evalledger_kernel.grading.values import ExecutionError

_BLOCK_BYTES = 64 << 10
# The calls of a grading pass share one pipe, so a long line is skipped and the pipe stays open, up to this size.
_MAX_SKIPPED_BYTES = 64 << 20
_EDGE_BYTES = 128
_EXIT_SECONDS = 2
_VERSION = rb'"jsonrpc"\s*:\s*"2\.0"'
_ID_FIRST = re.compile(rb'\s*\{\s*(?:%b\s*,\s*)?"id"\s*:\s*([0-9]{1,16})\b' % _VERSION)
_ID_LAST = re.compile(rb'"id"\s*:\s*([0-9]{1,16})\s*(?:,\s*%b\s*)?\}\s*$' % _VERSION)


class _Pipes:
    """Writes requests to the child and reads its replies.

    It serves as the SDK's write stream, so that it sees each request in that request's own task.
    """

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin
        assert process.stdout
        self._input, self._output = process.stdin, process.stdout
        self._waiting: dict[int | str | None, Exchange] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        self._input.close()

    async def send(self, item: SessionMessage, /) -> None:
        exchange = CURRENT_EXCHANGE.get()
        if self._input.is_closing():
            if exchange:
                exchange.fail(NotRunError("unreachable", "the connector's process has ended"))
            raise anyio.BrokenResourceError
        if exchange and isinstance(item.message, JSONRPCRequest):
            self._waiting = {key: one for key, one in self._waiting.items() if not one.failure}
            self._waiting[item.message.id] = exchange
        self._input.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    def _claim_exchange(self, head: bytes, tail: bytes = b"") -> Exchange | None:
        """Removes and returns the exchange that waits for a line, by the request id at the line's start or end."""
        found = _ID_FIRST.match(head) or _ID_LAST.search(tail[-_EDGE_BYTES:])
        return self._waiting.pop(int(found[1]), None) if found else None

    def _parse(self, line: bytes) -> SessionMessage | None:
        """Parses a line, counting it against its exchange. Returns None if it is not a JSON-RPC message."""
        try:
            message = jsonrpc_message_adapter.validate_json(line, by_name=False)
        except ValueError:
            if owner := self._claim_exchange(line, line):
                owner.count(len(line))
                owner.fail(ExecutionError("invalid_result", "the answer is not a JSON-RPC message"))
            return None
        if isinstance(message, JSONRPCResponse | JSONRPCError) and (owner := self._waiting.pop(message.id, None)):
            owner.count(len(line))
        return SessionMessage(message)

    async def _skip_line(self, start: bytes) -> bytes | None:
        """Discards a line that is too long. Returns what follows it, or None if it has no end."""
        size, tail = len(start), start
        if owner := self._claim_exchange(start):
            owner.count(size)
        while size < _MAX_SKIPPED_BYTES and (block := await self._output.read(_BLOCK_BYTES)):
            part, ended, rest = block.partition(b"\n")
            size, tail = size + len(part), tail[-_EDGE_BYTES:] + part
            if ended:
                if not owner and (owner := self._claim_exchange(b"", tail)):
                    owner.count(size)
                return rest
        if size >= _MAX_SKIPPED_BYTES and not owner:
            for exchange in self._waiting.values():
                exchange.count(size)
        return None

    async def read(self, to: MemoryObjectSendStream[Any]) -> None:
        """Passes each of the child's messages to the SDK, until its output ends."""
        pending: bytes | None = b""
        with to, suppress(anyio.BrokenResourceError):
            while pending is not None:
                *lines, pending = pending.split(b"\n")
                for message in filter(None, map(self._parse, lines)):
                    await to.send(message)
                if len(pending) > max([_BLOCK_BYTES, *(one.limit for one in self._waiting.values())]):
                    pending = await self._skip_line(pending)
                else:
                    block = await self._output.read(_BLOCK_BYTES)
                    pending = pending + block if block else None
        self._input.close()


@asynccontextmanager
async def stdio_transport(
    command: Sequence[str], variables: Mapping[str, str], folder: Path, errors: IO[bytes] | None
) -> AsyncIterator[tuple[Any, Any]]:
    """Starts the command, and yields the SDK's read and write streams for it.

    The child has a process session of its own, so that Ctrl-C does not lose the calls that are under way.
    """
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=pipe,
            stdout=pipe,
            stderr=errors or asyncio.subprocess.DEVNULL,
            env=variables,
            cwd=folder,
            start_new_session=True,
        )
    except OSError as error:
        raise NotRunError("not_configured", f"cannot start `{command[0]}`: {error.strerror}") from None
    sending, receiving = anyio.create_memory_object_stream[Any]()
    pipes = _Pipes(process)
    reading = asyncio.create_task(pipes.read(sending))
    try:
        with receiving:
            yield receiving, pipes
    finally:
        await pipes.aclose()
        try:
            await asyncio.wait([reading], timeout=_EXIT_SECONDS)
        finally:
            reading.cancel()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        with suppress(TimeoutError):
            await asyncio.wait_for(process.communicate(), _EXIT_SECONDS)
