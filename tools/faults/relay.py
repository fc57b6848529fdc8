"""A loopback proxy that can withhold one response and then cut its connection.

By then the server has carried out the request, and the client cannot know that.
"""

import re
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from threading import Event, Lock, Thread

_CHANGE = re.compile(rb"POST \S*/(events|content|evidence|spans|imports|passes|runs)[ ?]")
# PostgreSQL's CommandComplete messages.
_WROTE = re.compile(rb"C\0\0\0.(INSERT 0|UPDATE|COPY) [1-9]", re.DOTALL)
_COMMITTED = b"C\0\0\0\x0bCOMMIT\0"
_IDLE = b"Z\0\0\0\x05I"


@dataclass
class Exchange:
    """The bytes that have crossed one connection since its last complete response."""

    asked: bytes = b""
    answered: bytes = b""


def stored_over_http(exchange: Exchange) -> bool:
    """Returns whether the exchange is an HTTP write that succeeded."""
    return bool(_CHANGE.match(exchange.asked)) and exchange.answered.startswith(b"HTTP/1.1 2")


def stored_an_object(exchange: Exchange) -> bool | None:
    """Returns whether an S3 server has stored an object, or None while it waits for the object's bytes."""
    if exchange.answered == b"HTTP/1.1 100 Continue\r\n\r\n":
        return None
    return exchange.asked.startswith(b"PUT ") and b"HTTP/1.1 200" in exchange.answered


def called_a_tool(exchange: Exchange) -> bool:
    return b'"tools/call"' in exchange.asked


def committed_a_write(exchange: Exchange) -> bool | None:
    """Returns whether PostgreSQL has committed a write, or None while the transaction is still open."""
    if _COMMITTED in exchange.answered:
        return bool(_WROTE.search(exchange.answered))
    return False if exchange.answered.endswith(_IDLE) else None


@dataclass
class Trap:
    """A request to withhold one response. `sprung` is set when one is withheld, and `cut` ends its connection."""

    sprung: Event = field(default_factory=Event)
    cut: Event = field(default_factory=Event)


class Relay:
    """A proxy to ports or Unix sockets.

    Like a load balancer, it gives each new connection to the next of its `targets` that is up. `is_wanted` says whether
    a response is one to withhold, or returns None if it must see more first.
    """

    def __init__(self, targets: Sequence[int | str], is_wanted: Callable[[Exchange], bool | None]) -> None:
        self._is_wanted = is_wanted
        self._listeners: list[socket.socket] = []
        self._traps: list[Trap] = []
        self._lock = Lock()
        self.port = self.listen(targets)
        self.url = f"http://127.0.0.1:{self.port}"

    def listen(self, targets: Sequence[int | str]) -> int:
        """Opens one more port, which leads to these targets, and returns its number."""
        listener = socket.create_server(("127.0.0.1", 0))
        self._listeners.append(listener)
        Thread(target=self._accept, args=[listener, targets], daemon=True).start()
        return int(listener.getsockname()[1])

    def close(self) -> None:
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    @contextmanager
    def withholding(self) -> Iterator[Event]:
        """Withholds the next wanted response, and cuts its connection when the block ends.

        Yields an event that is set once a response is withheld.
        """
        trap = Trap()
        self._traps.append(trap)
        try:
            yield trap.sprung
        finally:
            with self._lock:
                self._traps.clear()
            trap.cut.set()

    def _accept(self, listener: socket.socket, targets: Sequence[int | str]) -> None:
        with suppress(OSError):
            for number in count():
                first = number % len(targets)
                in_turn = [*targets[first:], *targets[:first]]
                Thread(target=self._join, args=[listener.accept()[0], in_turn], daemon=True).start()

    def _join(self, near: socket.socket, targets: Sequence[int | str]) -> None:
        exchange = Exchange()
        with near, suppress(OSError), _connect(targets) as far:
            for end in (near, far):
                if end.family == socket.AF_INET:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

            def ask(data: bytes) -> bool:
                exchange.asked += data
                return True

            thread = Thread(target=_copy, args=(near, far, ask), daemon=True)
            thread.start()
            _copy(far, near, lambda data: self._lets_through(exchange, data))
            thread.join()

    def _lets_through(self, exchange: Exchange, data: bytes) -> bool:
        """Returns whether to forward response bytes. For a withheld response, it blocks until the cut."""
        exchange.answered += data
        is_wanted = self._is_wanted(exchange)
        if is_wanted is not None:
            exchange.asked = exchange.answered = b""
        with self._lock:
            if not (is_wanted and self._traps):
                return True
            trap = self._traps.pop()
        trap.sprung.set()
        trap.cut.wait()
        return False


def _connect(targets: Sequence[int | str]) -> socket.socket:
    """Connects to the first of the targets that is up."""
    for target in targets:
        far = socket.socket(socket.AF_INET if isinstance(target, int) else socket.AF_UNIX)
        if far.connect_ex(("127.0.0.1", target) if isinstance(target, int) else target) == 0:
            return far
        far.close()
    raise ConnectionRefusedError


def _copy(source: socket.socket, sink: socket.socket, lets_through: Callable[[bytes], bool]) -> None:
    with suppress(OSError):
        while (data := source.recv(1 << 16)) and lets_through(data):
            sink.sendall(data)
    for end in (source, sink):
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
