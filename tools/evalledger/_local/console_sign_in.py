"""Signs the operator in to the console of a local ledger. Nothing is stored, so every sign-in ends with the command."""

import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from evalledger._home import now
from evalledger_api.operations.session import Session
from evalledger_ingestion.control.sign_ins import SECONDS, Kind
from evalledger_schemas.base import time_after

# 127.0.0.1 as Linux's table of sockets writes it, on a little-endian and on a big-endian machine.
_LOOPBACK = ("0100007F", "7F000001")
_ESTABLISHED = "01"


class LocalSignIns:
    """A `SignInStore` in memory, with one link. A cookie lasts until it signs out."""

    takes_tokens = False

    def __init__(self, open_session: Callable[[], Session], port: int) -> None:
        self._open_session = open_session
        link = secrets.token_urlsafe(32)
        self._kinds: dict[str, Kind] = {link: "link"}
        self.cookie_name = f"evalledger_local_{port}"
        self.link_path = f"/console/sign-in?link={link}"
        self.link_expires_at = time_after(now(), SECONDS["link"])

    def session_of(self, kind: Kind, secret: str) -> Session | None:
        has_expired = kind == "link" and now() >= self.link_expires_at
        return self._open_session() if self._kinds.get(secret) == kind and not has_expired else None

    def begin(self, session: Session) -> str:
        cookie = secrets.token_urlsafe(32)
        self._kinds[cookie] = "cookie"
        return cookie

    def end(self, secret: str) -> bool:
        return self._kinds.pop(secret, None) is not None


def user_of_connection(client_port: int, server_port: int) -> int | None:
    """Returns the id of the user who has connected from one loopback port to another, if Linux tells it."""
    ends = [[f"{host}:{client_port:04X}", f"{host}:{server_port:04X}", _ESTABLISHED] for host in _LOOPBACK]
    with suppress(OSError):
        for line in Path("/proc/net/tcp").read_text(encoding="ascii").splitlines():
            columns = line.split()
            if columns[1:4] in ends:
                return int(columns[7])
    return None


def browser_entrance(link_path: str, port: int) -> tuple[str, APIRouter]:
    """Returns a path to start a browser at, and its route, which leads to the link only for this user's connections.

    The link itself cannot be an argument of the browser's, since every user of the machine can read those.
    """
    path = f"/open/{secrets.token_urlsafe(32)}"
    router = APIRouter()

    @router.get(path)
    def enter(request: Request) -> Response:
        is_own = request.client is not None and user_of_connection(request.client.port, port) == os.getuid()
        return RedirectResponse(link_path if is_own else "/console/sign-in", 303)

    return path, router
