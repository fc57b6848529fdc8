"""Serves an ASGI app with uvicorn, within the limits on connections."""

import asyncio
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Thread

import uvicorn
from starlette.types import ASGIApp

from evalledger_api.web.acceptor import Acceptor
from evalledger_api.web.connection import Connection, ConnectionLimits
from evalledger_schemas.errors import BadInputError, UnavailableError

DRAIN_SECONDS = 20


@dataclass(frozen=True)
class TlsFiles:
    """The files of a listener's TLS certificate and private key."""

    certificate: Path
    key: Path

    @classmethod
    def of(cls, certificate: Path | None, key: Path | None) -> "TlsFiles | None":
        """Returns the pair, or None if neither is given. Raises if only one is."""
        if certificate and key:
            return cls(certificate, key)
        if certificate or key:
            raise BadInputError("usage", "give --tls-cert and --tls-key together")
        return None


def listening_socket(host: str, port: int) -> socket.socket:
    """Returns a socket that is listening on this address."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "not an address"
        raise UnavailableError("address_unavailable", f"cannot listen on {host}, port {port}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Listener(uvicorn.Server):
    """A uvicorn server for one app on one socket.

    `count_refusal` is called with the error code of each refusal that the app never sees.
    """

    def __init__(
        self,
        app: ASGIApp,
        listener: socket.socket,
        tls: TlsFiles | None,
        limits: ConnectionLimits,
        count_refusal: Callable[[str], None] = lambda code: None,
    ) -> None:
        config = uvicorn.Config(
            app,
            http=Connection,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=DRAIN_SECONDS,
            ssl_certfile=tls.certificate if tls else None,
            ssl_keyfile=tls.key if tls else None,
        )
        try:
            config.load()
        except (ssl.SSLError, OSError) as error:
            raise BadInputError("invalid_key", f"cannot use the TLS certificate and key: {error.strerror}") from None
        super().__init__(config)
        self._listener = listener
        self._limits = limits
        self._count_refusal = count_refusal

    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """Installs no signal handlers, since the command has its own."""
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._acceptor = Acceptor(self._listener, self.config, self.server_state, self._limits, self._count_refusal)
        await super().startup(sockets=[])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._acceptor.stop_listening()
        await super().shutdown()
        self._acceptor.close()

    @contextmanager
    def in_thread(self) -> Iterator[None]:
        """Listens in a thread of its own, so that a busy listener does not take another's threads.

        Leaving it stops new connections, and waits for the requests under way.
        """
        thread = Thread(target=self.run, daemon=True)
        thread.start()
        try:
            while not self.started:
                if not thread.is_alive():
                    raise UnavailableError("address_unavailable", "the listener stopped as it started")
                time.sleep(0.005)
            yield
        finally:
            self.should_exit = True
            thread.join()

    @asynccontextmanager
    async def in_task(self) -> AsyncIterator[None]:
        """Listens as `in_thread` does, but in a task on the running event loop."""
        task = asyncio.create_task(self.serve())
        try:
            yield
        finally:
            self.should_exit = True
            await task
