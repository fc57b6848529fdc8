"""Follows OpenAI's background responses, which go on running after the call that created them.

Each is metered once, when it ends, and keeps its reservation until then. The gateway polls them too. Otherwise a suite
that starts many before it polls any would wait for the budget for ever.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

import aiohttp

from evalledger_host.gateway.calls import UpstreamCall, UpstreamClient
from evalledger_host.gateway.failures import FailureTracker
from evalledger_host.gateway.replies import JsonReplyReader, ReplyTooLargeError

POLL_SECONDS = 2.0

_CLOSING_SECONDS = 3
_FINAL_STATUSES = ("completed", "incomplete", "failed", "cancelled")
_GONE = (401, 403, 404)

# Meters a response by its last state, which is empty if that is not known.
Settle = Callable[[dict[str, Any]], Awaitable[None]]


def has_ended(response: dict[str, Any]) -> bool:
    return response.get("status") in _FINAL_STATUSES


@dataclass(frozen=True)
class _PendingResponse:
    call: UpstreamCall
    response: str
    settle: Settle


class BackgroundResponses:
    """Tracks the responses that a suite has created.

    Each is known by its id and the handle that created it, so that no other handle reaches it.
    """

    def __init__(self, client: UpstreamClient, failures: FailureTracker) -> None:
        self._client = client
        self._failures = failures
        self._created: set[tuple[str, str]] = set()
        self._pending: dict[tuple[str, str], _PendingResponse] = {}
        self._polling: set[asyncio.Task[None]] = set()

    def record_created(self, call: UpstreamCall, response: dict[str, Any]) -> None:
        if isinstance(response.get("id"), str):
            self._created.add((call.handle, response["id"]))

    def is_own(self, call: UpstreamCall, response: str) -> bool:
        """Returns whether the call's handle created the response with that id."""
        return (call.handle, response) in self._created

    def follow(self, call: UpstreamCall, response: str, settle: Settle) -> None:
        """Starts polling a response.

        Until the suite has fetched its end, it counts as a call that was never answered.
        """
        pending = _PendingResponse(call, response, settle)
        self._pending[call.handle, response] = pending
        failure = call.failure("upstream_stalled", "had a background response whose end the suite never fetched")
        self._failures.record_failure((call.handle, response), failure, counts_as_try=False)
        task = asyncio.create_task(self._poll(pending))
        self._polling.add(task)
        task.add_done_callback(self._polling.discard)

    async def record_fetched(self, call: UpstreamCall, response: str, state: dict[str, Any]) -> None:
        """Takes the reply to the suite's own poll or cancellation, and meters the response if it has ended."""
        if has_ended(state):
            self._failures.record_success((call.handle, response))
            await self._settle(call, response, state)

    async def _settle(self, call: UpstreamCall, response: str, state: dict[str, Any]) -> None:
        if pending := self._pending.pop((call.handle, response), None):
            await pending.settle(state)

    async def _request_state(self, pending: _PendingResponse, method: str, action: str = "") -> None:
        """Polls or cancels a response, and meters it if it has ended or is gone."""
        path, mark, query = pending.call.target.partition("?")
        call = replace(
            pending.call, method=method, target=f"{path}/{quote(pending.response, safe='')}{action}{mark}{query}"
        )
        with suppress(aiohttp.ClientError, ValueError, ReplyTooLargeError):
            async with self._client.send(call, b"") as answer:
                reply = JsonReplyReader()
                async for data in answer.content.iter_any():
                    reply.feed(data, False)
                reply.feed(b"", True)
            if answer.status in _GONE:
                await self._settle(call, pending.response, {})
            elif answer.status == 200 and has_ended(reply.document()):
                await self._settle(call, pending.response, reply.document())

    def _is_open(self, pending: _PendingResponse) -> bool:
        return (pending.call.handle, pending.response) in self._pending

    async def _poll(self, pending: _PendingResponse) -> None:
        await asyncio.sleep(POLL_SECONDS)
        while self._is_open(pending):
            await self._request_state(pending, "GET")
            await asyncio.sleep(POLL_SECONDS)

    async def _abandon(self, pending: _PendingResponse) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                await self._request_state(pending, "GET")
                if self._is_open(pending):
                    await self._request_state(pending, "POST", "/cancel")
        await self._settle(pending.call, pending.response, {})

    async def close(self) -> None:
        """Cancels the responses that are still running, which would otherwise go on spending."""
        await asyncio.gather(*map(self._abandon, list(self._pending.values())))
