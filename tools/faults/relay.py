"""A loopback proxy that can withhold one response and then cut its connection.

By then the server has carried out the request, and the client cannot know that.
"""

import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Event, Lock, Thread

_CHANGE = re.compile(rb"POST \S*/(events|content|evidence|spans|imports|passes)[ ?]")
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
    """A proxy to a port or a Unix socket.

    `is_wanted` says whether a response is one to withhold, or returns None if it must see more first.
    """

    def __init__(self, target: int | str, is_wanted: Callable[[Exchange], bool | None]) -> None:
        self._target, self._is_wanted = target, is_wanted
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._traps: list[Trap] = []
        self._lock = Lock()
        Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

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

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                Thread(target=self._join, args=[self._listener.accept()[0]], daemon=True).start()

    def _join(self, near: socket.socket) -> None:
        is_port = isinstance(self._target, int)
        exchange = Exchange()
        with near, suppress(OSError), socket.socket(socket.AF_INET if is_port else socket.AF_UNIX) as far:
            far.connect(("127.0.0.1", self._target) if is_port else str(self._target))
            for end in (near, far) if is_port else [near]:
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


def _copy(source: socket.socket, sink: socket.socket, lets_through: Callable[[bytes], bool]) -> None:
    with suppress(OSError):
        while (data := source.recv(1 << 16)) and lets_through(data):
            sink.sendall(data)
    for end in (source, sink):
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
