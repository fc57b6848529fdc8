"""Serves the console of this home's own ledger, on loopback and without the API, until it is told to stop."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from threading import Event
from typing import NamedTuple

from starlette.middleware.trustedhost import TrustedHostMiddleware

from evalledger._home import Home
from evalledger._local.console_session import LocalConsoleWork
from evalledger._local.console_sign_in import LocalSignIns, browser_entrance
from evalledger._local.ledger import open_ledger
from evalledger._local.server_process import file_readers
from evalledger_api.console.mount import with_console
from evalledger_api.listeners import Listener, listening_socket
from evalledger_api.logs import log_as_json
from evalledger_api.web.app import bind_service, build_app
from evalledger_api.web.connection import ConnectionLimits
from evalledger_api.web.limits import RateLimit
from evalledger_api.web.service import Service

_ADDRESS = "127.0.0.1"
# Any other name is that of a web site which has pointed itself at this machine.
_HOST_NAMES = [_ADDRESS, "localhost"]
_CONNECTION_LIMITS = ConnectionLimits(connections=128, head_seconds=10, stall_seconds=30, idle_seconds=5)
_REQUESTS_A_SECOND = 200
_UPLOADS = 8


class RunningConsole(NamedTuple):
    """A console that is ready. `link` signs in once, and `browser_url` leads this user's own browser to it."""

    link: str
    expires_at: str
    browser_url: str


def run_console(
    home: Home, port: int, stopping: Event, on_ready: Callable[[RunningConsole], None], tell: Callable[[str], None]
) -> None:
    """Serves the console until `stopping` is set. Port 0 picks a free one."""
    log_as_json(logging.WARNING)
    with ExitStack() as held:
        listener = held.enter_context(listening_socket(_ADDRESS, port))
        port = listener.getsockname()[1]
        local = held.enter_context(open_ledger(home, writing=True))
        work = held.enter_context(closing(LocalConsoleWork(home, local, tell)))
        sign_ins = LocalSignIns(work.session, port)
        entrance, router = browser_entrance(sign_ins.link_path, port)
        rate = RateLimit(_REQUESTS_A_SECOND)
        service = Service(
            local.ledger,
            spool=home.home,
            max_upload_bytes=0,
            client_rate=rate,
            host_rate=rate,
            max_uploads=_UPLOADS,
            tokenless_rate=_REQUESTS_A_SECOND,
            ingest_url=None,
            ingest_port=0,
        )
        app = bind_service(with_console(build_app([router]), file_readers, sign_ins), "console", service)
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=_HOST_NAMES, www_redirect=False)
        held.enter_context(Listener(app, listener, None, _CONNECTION_LIMITS).in_thread())
        origin = f"http://{_ADDRESS}:{port}"
        on_ready(RunningConsole(origin + sign_ins.link_path, sign_ins.link_expires_at, origin + entrance))
        stopping.wait()
