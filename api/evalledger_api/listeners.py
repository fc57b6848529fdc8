"""Runs an app on uvicorn, in a thread of its own, so that a busy listener does not take the other's threads."""

import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Thread

import uvicorn
from fastapi import FastAPI

from evalledger_kernel.errors import BadInputError, UnavailableError

DRAIN_SECONDS = 20


@dataclass(frozen=True)
class Tls:
    certificate: Path
    key: Path


def bound(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "not an address"
        raise UnavailableError("address_unavailable", f"cannot listen on {host}, port {port}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def listening(app: FastAPI, listener: socket.socket, tls: Tls | None) -> Iterator[None]:
    """Leaving it stops new connections, and waits for the requests under way."""
    config = uvicorn.Config(
        app,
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
    server = uvicorn.Server(config)
    thread = Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise UnavailableError("address_unavailable", "the listener stopped as it started")
            time.sleep(0.005)
        yield
    finally:
        server.should_exit = True
        thread.join()
