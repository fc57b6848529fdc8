"""Extends uvicorn's HTTP protocol with the limits on a request's size and time that it lacks.

Size is checked before the parser sees the bytes. Time is checked by `tick`, so a request sets no timer, and only time
spent waiting for the peer counts: a request may take the server as long as it likes.
"""

import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import httptools
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle
from uvicorn.server import ServerState

from evalledger_api.web import sockets
from evalledger_api.web.problems import problem_response
from evalledger_schemas.errors import BadInputError, LedgerError, UnavailableError

MAX_HEAD_BYTES = 32 << 10
MAX_FIELDS = 100
MAX_PIPELINED = 16
MIN_BYTES_A_SECOND = 1 << 10
# What is left of a refused request is read for this long, since closing at once could lose the answer.
LINGER_BYTES = 4 << 20
LINGER_SECONDS = 2

_PROBES = (b"/healthz", b"/readyz")


@dataclass(frozen=True)
class ConnectionLimits:
    """How many connections a listener keeps, and how long each may keep the server waiting.

    `head_seconds` is for a request's line and headers, `stall_seconds` for a body or a response that makes too little
    progress, and `idle_seconds` for the time between requests.
    """

    connections: int
    head_seconds: float
    stall_seconds: float
    idle_seconds: float


def server_busy() -> UnavailableError:
    return UnavailableError("server_busy", "the server is at its limit of connections; send the request again")


class _StopParsingError(Exception):
    """Stops the parser from inside one of its callbacks, once the connection has been dealt with."""


class Connection(HttpToolsProtocol):
    """One HTTP connection, which enforces the limits on size and time. Routes find it at `request.state.connection`.

    One that `is_surplus` was accepted past the limit on connections, and answers only a health probe.
    """

    def __init__(
        self,
        config: Config,
        server_state: ServerState,
        accepted: socket.socket,
        peer: str,
        limits: ConnectionLimits,
        count_refusal: Callable[[str], None],
    ) -> None:
        super().__init__(config, server_state, {"connection": self})
        self.socket = accepted
        self.peer = peer
        self.is_surplus = False
        self.on_lost: Callable[[], None] = lambda: None
        self.is_past_share: Callable[[], bool] = lambda: False
        # Why the request under way will get no answer from its route.
        self.refusal: LedgerError | None = None
        self._limits = limits
        self._count_refusal = count_refusal
        self._current_cycle: RequestResponseCycle | None = None
        self._expects_head = True
        self._expects_body = False
        self._is_parsing = True
        # How many more bytes of overhead may come: the request line, headers, chunk sizes and extensions, and trailers.
        self._overhead_left = MAX_HEAD_BYTES
        self._fields = 0
        self._discarded = self._delivered = 0
        self._head_time = self._body_time = self._reading_time = self._idle_time = self._linger_time = 0.0

    @property
    def is_anonymous(self) -> bool:
        """Whether its latest request, if any, lacks a credential that is valid, or was valid when last checked."""
        state = self._current_cycle.scope["state"] if self._current_cycle else {}
        return not ("caller" in state or state.get("has_known_credential"))

    @property
    def caller(self) -> tuple[str, str] | None:
        """The team, and the principal or host, of its latest request."""
        state = self._current_cycle.scope["state"] if self._current_cycle else {}
        return (state["team"], state["caller"]) if "caller" in state else None

    def require_share(self) -> None:
        """Raises if the caller is using more than its share of connections. This one then closes after the response."""
        if self.is_past_share():
            self.cycle.keep_alive = False
            message = "one caller may use half of the server's connections at once; send the request again"
            raise UnavailableError("server_busy", message)

    @property
    def is_idle(self) -> bool:
        return self._idle_time > 0

    @property
    def _is_answered(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._idle_time = 0
        if not self._is_parsing or (self._expects_body and self._is_answered):
            self._discarded += len(data)
            if self._discarded > LINGER_BYTES:
                self._stop_reading()
                return
        rest = memoryview(data)
        while rest and self._is_parsing:
            piece = rest[: self._overhead_left]
            rest = rest[self._overhead_left :]
            self._overhead_left -= len(piece)
            self._expects_head = not self._expects_body
            try:
                self.parser.feed_data(piece)
            except httptools.HttpParserUpgrade:  # It is answered as a plain request, and what follows is not HTTP.
                self._close_after_answering()
            except httptools.HttpParserError:
                self._refuse(BadInputError("malformed", "this is not an HTTP/1.1 request"))
            if not self._overhead_left:
                part = "chunk sizes, chunk extensions and trailers" if self._expects_body else "line and headers"
                self._refuse(
                    BadInputError("headers_too_large", f"a request's {part} may have at most {MAX_HEAD_BYTES:,} bytes")
                )

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED:
            self._close_after_answering()
            raise _StopParsingError
        self._expects_head = True
        self._fields = 0
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields += 1
        if self._fields > MAX_FIELDS:
            self._refuse(
                BadInputError("headers_too_large", f"a request may have at most {MAX_FIELDS} headers and trailers")
            )
            raise _StopParsingError
        if not self._expects_body:  # A trailer must not be taken for a header.
            super().on_header(name, value)

    def on_headers_complete(self) -> None:
        if self.is_surplus and self.url not in _PROBES:
            self._refuse(server_busy())
            raise _StopParsingError
        super().on_headers_complete()
        self._expects_head = False
        self._expects_body = True
        self._overhead_left = MAX_HEAD_BYTES
        self._head_time = self._body_time = self._linger_time = 0
        if self.is_surplus:
            self.cycle.keep_alive = False

    def on_body(self, body: bytes) -> None:
        # A body's own bytes are not overhead, so they are refunded, with as much again to allow for chunk framing.
        self._overhead_left = min(self._overhead_left + 2 * len(body), MAX_HEAD_BYTES)
        self._body_time = max(self._body_time - len(body) / MIN_BYTES_A_SECOND, 0)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._expects_body = False
        self._overhead_left = MAX_HEAD_BYTES
        self._discarded = 0
        super().on_message_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._current_cycle = cycle
        headers = dict(cycle.scope["headers"])
        if b"transfer-encoding" in headers or int(headers.get(b"content-length", 0)) > LINGER_BYTES:
            app = partial(self._answer_large_request, cycle, app)
        super()._start_asgi_task(cycle, app)

    async def _answer_large_request(
        self, cycle: RequestResponseCycle, app: ASGIApp, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Runs the app, adding `Connection: close` if it responds before the body's end, which may never be read."""

        async def send_with_notice(message: Message) -> None:
            if message["type"] == "http.response.start" and cycle is self.cycle and self._expects_body:
                await send({**message, "headers": [*message.get("headers", ()), (b"connection", b"close")]})
                # uvicorn would now close at once, which could lose the answer. `tick` closes it after lingering.
                cycle.keep_alive = True
            else:
                await send(message)

        await app(scope, receive, send_with_notice)

    def resume_writing(self) -> None:
        self._reading_time = 0
        super().resume_writing()

    def timeout_keep_alive_handler(self) -> None:
        """Does nothing. uvicorn would count from the answer's last write, and `tick` counts from its delivery."""

    def connection_lost(self, exc: Exception | None) -> None:
        self._abandon_request(BadInputError("malformed", "the request was cut short"))
        super().connection_lost(exc)
        self.on_lost()

    def _abandon_request(self, error: LedgerError) -> None:
        """Tells the route that is handling the current request that its client has gone."""
        self.refusal = self.refusal or error
        if self._current_cycle and not self._current_cycle.response_complete:
            self._current_cycle.disconnected = True
            self._current_cycle.message_event.set()

    def _close_after_answering(self) -> None:
        self._is_parsing = False
        if not self._is_answered:
            self.cycle.keep_alive = False

    def _stop_reading(self) -> None:
        if self._is_answered or self.refusal:
            self._is_parsing = False
            self.transport.abort()
        else:
            self.flow.pause_reading()

    def _refuse(self, error: LedgerError) -> None:
        """Responds with the error, unless that would interrupt another response, and takes no more requests."""
        if not self._is_parsing or self.transport.is_closing():
            return
        self._count_refusal(error.code)
        self._is_parsing = False
        self._linger_time = 0
        if not (self._expects_body or self._is_answered):
            self._close_after_answering()
            return
        can_respond = not self._expects_body or not (self.pipeline or self.cycle.response_started)
        self._abandon_request(error)
        if can_respond:
            answer = problem_response(error, {"Connection": "close"})
            fields = b"".join(b"%s: %s\r\n" % field for field in answer.raw_headers)
            self.transport.write(STATUS_LINE[answer.status_code] + fields + b"\r\n" + answer.body)
        self.flow.resume_reading()
        if self.transport.can_write_eof():
            self.transport.write_eof()

    def evict(self) -> None:
        """Closes at once, to make room for another connection."""
        if self.transport is None:  # The loop, which is still opening it, then finds that it has ended.
            self._count_refusal("server_busy")
            self._is_parsing = False
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)
            return
        if not self.is_idle:
            self._refuse(server_busy())
        if self._reading_time:
            sockets.discard_unsent(self.socket)
        self._abandon_request(server_busy())
        self._is_parsing = False
        self.transport.abort()

    def tick(self, seconds: float) -> None:
        """Counts time against whatever the connection is waiting for."""
        if self.transport is None:  # The TLS handshake has a timeout of its own, and leaves less for the head.
            self._head_time += seconds
        elif self._watch_reader(seconds):
            return
        elif self.transport.is_closing() or self.refusal:
            self._linger(seconds)
        elif not self._is_answered:
            self._watch_body(seconds)
        elif self._expects_body or not self._is_parsing:
            self._linger(seconds)
        elif self._expects_head:
            self._head_time += seconds
            if self._head_time > self._limits.head_seconds:
                message = f"a request's line and headers must come within {self._limits.head_seconds:g} seconds"
                self._refuse(UnavailableError("request_timeout", message))
        else:
            self._idle_time += seconds
            if self._idle_time > self._limits.idle_seconds:
                self._linger_time = 0
                self.transport.close()

    def _linger(self, seconds: float) -> None:
        """Counts the time spent discarding a refused request, and closes the connection when that is up."""
        self._linger_time += seconds
        if self._linger_time > LINGER_SECONDS:
            self.transport.abort()

    def _watch_body(self, seconds: float) -> None:
        """Counts the time spent waiting for a request's body, and refuses a body that comes too slowly."""
        if self._expects_body and not (self.flow.read_paused or self.pipeline or self.cycle.waiting_for_100_continue):
            self._body_time += seconds
            if self._body_time > self._limits.stall_seconds:
                message = f"the body stalled, or came at under {MIN_BYTES_A_SECOND:,} bytes a second"
                self._refuse(UnavailableError("request_timeout", message))

    def _watch_reader(self, seconds: float) -> bool:
        """Returns whether a response is waiting for the peer to read it, and drops a peer that is too slow."""
        before = self._delivered
        self._delivered, waiting = sockets.delivery(self.socket)
        if not (waiting or self.flow.write_paused or self.transport.get_write_buffer_size()):
            self._reading_time = 0
            return False
        self._reading_time = max(self._reading_time - (self._delivered - before) / MIN_BYTES_A_SECOND, 0) + seconds
        if self._reading_time > self._limits.stall_seconds:
            self._count_refusal("response_not_read")
            sockets.discard_unsent(self.socket)
            self.transport.abort()
        return True
