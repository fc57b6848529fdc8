"""Accepts a listener's connections, and chooses which one to close when there are too many.

A new connection is never refused because of its address, which it may share with everyone behind a proxy. It replaces
the oldest anonymous connection of the peer that has the most of those, or else an idle connection.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from uvicorn import Config
from uvicorn.server import ServerState

from evalledger_api.web.connection import Connection, ConnectionLimits
from evalledger_api.web.sockets import peer_of

_TICK_SECONDS = 0.25
# Connections accepted in one go. Between batches, those that were accepted get time to show their credentials.
_BATCH = 16
# TLS would cut off a long last answer after 30 seconds. `Connection.tick` drops a peer that is not reading it.
_TLS_CLOSING_SECONDS = 86_400


@dataclass
class Acceptor:
    """Accepts connections on a socket, keeps their number within the limit, and drives their timeouts.

    It replaces asyncio's server, which neither counts nor exposes a connection until its TLS handshake ends.
    """

    listener: socket.socket
    config: Config
    state: ServerState
    limits: ConnectionLimits
    count_refusal: Callable[[str], None]

    def __post_init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        # Oldest first.
        self._connections: dict[Connection, None] = {}
        self._opening: set[asyncio.Task[None]] = set()
        # The anonymous connections of each peer, as of the last tick, plus those that were accepted since.
        self._anonymous: dict[str, list[Connection]] = {}
        self._is_listening = True
        self.listener.setblocking(False)
        self._tick()

    def stop_listening(self) -> None:
        """Closes the listening socket, and drops the connections that are still being opened."""
        self._is_listening = False
        self._loop.remove_reader(self.listener)
        self.listener.close()
        for connection in list(self._connections):
            if connection.transport is None:
                self._drop(connection)

    def close(self) -> None:
        self._timer.cancel()
        for connection in list(self._connections):
            self._drop(connection)

    def _tick(self) -> None:
        """Advances each connection's timeouts by one tick.

        A late tick counts as no longer than any other, so the server's own delays are not held against its peers.
        """
        self._timer = self._loop.call_later(_TICK_SECONDS, self._tick)
        if self._is_listening:
            self._loop.add_reader(self.listener, self._accept)
        self._anonymous = {}
        for connection in list(self._connections):
            connection.tick(_TICK_SECONDS)
            if connection.is_anonymous:
                self._anonymous.setdefault(connection.peer, []).append(connection)

    def _accept(self) -> None:
        for _ in range(_BATCH):
            try:
                accepted, address = self.listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError:  # No file or memory is left. New connections wait in the backlog until the next tick.
                self._loop.remove_reader(self.listener)
                return
            self._open(accepted, peer_of(address[0]))

    def _open(self, accepted: socket.socket, peer: str) -> None:
        if len(self._connections) >= self.limits.connections:
            spare = self._least_needed()
            if spare:
                self._drop(spare)
        connection = Connection(self.config, self.state, accepted, peer, self.limits, self.count_refusal)
        connection.is_surplus = len(self._connections) >= self.limits.connections
        connection.on_lost = partial(self._forget, connection)
        connection.is_past_share = partial(self._is_past_share, connection)
        self._connections[connection] = None
        opening = self._loop.create_task(self._connect(connection))
        self._opening.add(opening)
        opening.add_done_callback(partial(self._opened, connection))
        self._anonymous.setdefault(peer, []).append(connection)

    async def _connect(self, connection: Connection) -> None:
        tls: ssl.SSLContext | None = self.config.ssl
        await self._loop.connect_accepted_socket(
            lambda: connection,
            connection.socket,
            ssl=tls,
            ssl_handshake_timeout=self.limits.head_seconds if tls else None,
            ssl_shutdown_timeout=_TLS_CLOSING_SECONDS if tls else None,
        )

    def _opened(self, connection: Connection, opening: asyncio.Task[None]) -> None:
        self._opening.discard(opening)
        if not opening.cancelled() and (error := opening.exception()):
            if isinstance(error, ConnectionAbortedError):
                self.count_refusal("request_timeout")
            self._forget(connection)

    def _forget(self, connection: Connection) -> None:
        self._connections.pop(connection, None)

    def _is_past_share(self, connection: Connection) -> bool:
        """Returns whether the connection's caller is using over half of the connections, not counting idle ones."""
        share = max(self.limits.connections // 2, 1)
        if len(self._connections) <= share:
            return False
        caller = connection.caller
        return sum(other.caller == caller and not other.is_idle for other in self._connections) > share

    def _least_needed(self) -> Connection | None:
        """Returns the connection to close to make room for a new one, or None if all are busy for known callers."""
        while self._anonymous:
            peer = max(self._anonymous, key=lambda peer: len(self._anonymous[peer]))
            oldest = self._anonymous[peer].pop(0)
            if not self._anonymous[peer]:
                del self._anonymous[peer]
            if oldest in self._connections and oldest.is_anonymous:
                return oldest
        return next((connection for connection in self._connections if connection.is_idle), None)

    def _drop(self, connection: Connection) -> None:
        self._forget(connection)
        connection.evict()
