"""Limits on requests: the size and nesting of a body, the rate of each caller, and the uploads under way at once."""

import re
import time
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from threading import Lock

from fastapi import Request
from starlette.types import Message

from evalledger_kernel.canonical import parse_strict
from evalledger_schemas.errors import BadInputError, RefusedError, UnavailableError

MAX_JSON_BYTES = 64 << 10
MAX_JSON_DEPTH = 32
BURST_SECONDS = 10
_MIN_BUCKETS_TO_PRUNE = 1_024
# Bodies up to these sizes are everyday traffic, which the limit on connections bounds.
# The smaller size applies to an archive, and to a form from someone who has not signed in.
SMALL_UPLOAD_BYTES = 64 << 10
SMALL_BODY_BYTES = 1 << 20

_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]|\\.)*"?|[\[\]{}]', re.S)
_DEPTHS = {b"[": 1, b"{": 1, b"]": -1, b"}": -1}


def with_body_limit(request: Request, limit: int, may_be_compressed: bool = False) -> Request:
    """Returns the request with a body that raises `too_large` as soon as more than `limit` bytes have arrived."""
    too_large = BadInputError("too_large", f"this route takes a body of at most {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    if request.headers.get("content-encoding", "identity") != "identity" and not may_be_compressed:
        raise BadInputError("unsupported_media_type", "send the body uncompressed")
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise too_large
        return message

    return Request(request.scope, receive)


def media_type_of(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def check_json(request: Request, floats: bool) -> None:
    """Checks that the body is strict JSON that is not nested too deeply. `floats` allows fractional numbers."""
    if media_type_of(request) != "application/json":
        raise BadInputError("unsupported_media_type", "send JSON, with `Content-Type: application/json`")
    body = (await request.body()).removeprefix(BOM_UTF8)
    depths = accumulate(_DEPTHS.get(token[0], 0) for token in _STRING_OR_BRACKET.finditer(body))
    if any(depth > MAX_JSON_DEPTH for depth in depths):
        raise BadInputError("malformed", f"JSON may be nested at most {MAX_JSON_DEPTH} deep")
    try:
        parse_strict(body, floats)
    except RefusedError as error:
        raise BadInputError(error.code, error.message) from None


class RateLimit:
    """A rate limiter with a token bucket for each caller in each group, such as a team. It is local to the process."""

    def __init__(self, per_second: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.per_second = per_second
        self._clock = clock
        self._full_at: dict[tuple[str, str | None], float] = {}
        self._prune_at = _MIN_BUCKETS_TO_PRUNE
        self._lock = Lock()

    def has_room(self, group: str, caller: str | None) -> bool:
        """Returns whether a request would be allowed now, without counting one."""
        owed = max(self._full_at.get((group, caller), 0) - self._clock(), 0)
        return owed + 1 / self.per_second <= BURST_SECONDS + 1e-6

    def take(self, group: str, caller: str | None) -> bool:
        """Counts a request if the limit allows it, and returns whether it did."""
        with self._lock:
            if not self.has_room(group, caller):
                return False
            now = self._clock()
            self._full_at[group, caller] = max(self._full_at.get((group, caller), now), now) + 1 / self.per_second
            if len(self._full_at) > self._prune_at:  # A bucket that is full again need not be remembered.
                self._full_at = {key: full_at for key, full_at in self._full_at.items() if full_at > now}
                self._prune_at = 2 * len(self._full_at) + _MIN_BUCKETS_TO_PRUNE
            return True

    def require(self, group: str, caller: str | None) -> None:
        """Counts a request, and raises `rate_limited` if it is past the limit."""
        if not self.take(group, caller):
            raise UnavailableError("rate_limited", f"the limit is {self.per_second:g} requests a second")


class UploadLimit:
    """Limits the large uploads that one listener handles at once, since each takes disk or memory.

    A team may have half of the slots, and a principal or a host a quarter. Anonymous callers share a quarter.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._under_way: Counter[tuple[str, ...]] = Counter()

    @contextmanager
    def slot_for(self, request: Request, limit: int, is_archive: bool = False) -> Iterator[None]:
        """Holds a slot while the request is handled, if its body may be large. `limit` is the most that it can be."""
        size = limit if "transfer-encoding" in request.headers else int(request.headers.get("content-length", 0))
        team = request.scope["state"].get("team", "")
        caller = request.scope["state"].get("caller", "")
        if size <= (SMALL_BODY_BYTES if caller and not is_archive else SMALL_UPLOAD_BYTES):
            yield
            return
        shares: list[tuple[tuple[str, ...], int, str, str]] = [
            ((team, caller), max(self._capacity // 4, 1), "too_many_uploads", "one caller"),
            ((team,), max(self._capacity // 2, 1), "too_many_uploads", "a team"),
            ((), self._capacity, "server_busy", "the server"),
        ]
        for key, allowed, code, owner in shares:
            if self._under_way[key] >= allowed:
                raise UnavailableError(
                    code, f"{owner} may have at most {allowed} uploads under way; send this one again"
                )
        slots = Counter(key for key, *_ in shares)
        self._under_way += slots
        try:
            yield
        finally:
            self._under_way -= slots


def upload_limit_of(request: Request) -> UploadLimit:
    uploads: UploadLimit = request.app.state.uploads
    return uploads
