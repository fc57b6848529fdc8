"""Limits on a request's size, nesting and rate. A body is measured as it arrives, and not after."""

import re
import time
from codecs import BOM_UTF8
from collections.abc import Callable
from itertools import accumulate
from threading import Lock

from fastapi import Request
from starlette.types import Message

from evalledger_kernel.canonical import parse_strict
from evalledger_kernel.errors import BadInputError, RefusedError, UnavailableError

MAX_JSON_BYTES = 64 << 10
MAX_JSON_DEPTH = 32
BURST_SECONDS = 10

_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]|\\.)*"?|[\[\]{}]', re.S)
_DEPTHS = {b"[": 1, b"{": 1, b"]": -1, b"}": -1}


def limited(request: Request, limit: int, may_be_compressed: bool = False) -> Request:
    too_large = BadInputError("too_large", f"this route takes a body of at most {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    if request.headers.get("content-encoding", "identity") != "identity" and not may_be_compressed:
        raise BadInputError("unsupported_media_type", "send the body uncompressed")
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        if (received := received + len(message.get("body", b""))) > limit:
            raise too_large
        return message

    return Request(request.scope, receive)


async def check_json(request: Request, floats: bool) -> None:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise BadInputError("unsupported_media_type", "send JSON, with `Content-Type: application/json`")
    body = (await request.body()).removeprefix(BOM_UTF8)
    depths = accumulate(_DEPTHS.get(found[0], 0) for found in _STRING_OR_BRACKET.finditer(body))
    if any(depth > MAX_JSON_DEPTH for depth in depths):
        raise BadInputError("malformed", f"JSON may be nested {MAX_JSON_DEPTH} deep")
    try:
        parse_strict(body, floats)
    except RefusedError as error:
        raise BadInputError(error.code, error.message) from None


class RateLimit:
    """A token bucket for each caller, in this process."""

    def __init__(self, per_second: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_second, self._clock = per_second, clock
        self._full_at: dict[tuple[str, str | None], float] = {}
        self._lock = Lock()

    def spend(self, team: str, caller: str | None) -> None:
        with self._lock:
            now = self._clock()
            full_at = max(self._full_at.get((team, caller), now), now) + 1 / self._per_second
            if full_at - now > BURST_SECONDS + 1e-6:
                raise UnavailableError("rate_limited", f"the limit is {self._per_second:g} requests a second")
            self._full_at[team, caller] = full_at
