"""Runs a server: starts its listeners and background work in order, and stops them in reverse."""

import socket
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from threading import Event

from fastapi import FastAPI

from evalledger._home import Home
from evalledger._local.background_process import BackgroundProcess, reduce_garbage_collection
from evalledger._local.ledger import LocalLedger, open_database
from evalledger._local.listener_limits import ListenerLimits
from evalledger._local.worker import enrol_local_worker
from evalledger_api import background
from evalledger_api.console.forms import FileReaders
from evalledger_api.console.mount import with_console
from evalledger_api.console.sign_in_store import ServerSignIns
from evalledger_api.internal import routes as internal
from evalledger_api.listeners import Listener, TlsFiles, listening_socket
from evalledger_api.logs import log_as_json, logger
from evalledger_api.operations.session import Session
from evalledger_api.public.app import public_app
from evalledger_api.web.app import bind_service, build_app
from evalledger_api.web.limits import RateLimit
from evalledger_api.web.service import Service
from evalledger_host.files import write_private
from evalledger_ingestion.control import leases, settings
from evalledger_ingestion.store.database import SERVER_APPLICATION_NAME
from evalledger_schemas.errors import BadInputError, NotAuthorisedError

_HOST_RATE_FACTOR = 10
_TEAM_STORAGE_MB = 102_400
_WATCH_SECONDS = 1


@dataclass(frozen=True)
class ServerAddresses:
    """Where the public and internal APIs listen, and their certificate. `internal_url` is what hosts are told."""

    host: str
    port: int
    internal_host: str
    internal_port: int
    internal_url: str | None
    tls_cert: Path | None
    tls_key: Path | None


@dataclass(frozen=True)
class ServerLimits:
    """The limits on requests, uploads, leases and storage, as the options of `serve` gave them."""

    requests_a_second: int
    upload_mb: int
    lease_seconds: int
    listeners: ListenerLimits
    team_storage_mb: int | None


@dataclass(frozen=True)
class RunningServer:
    """A server that is ready. `token_file` holds an administrator's token, if there is a valid one."""

    team: str
    url: str | None
    internal_url: str | None
    token_file: Path | None
    parts: list[str]


def file_readers() -> FileReaders:
    """Returns the host's file readers for the console, which may not import the host itself."""
    from evalledger_host.keyfiles import read_public_key
    from evalledger_host.workflows.definition_files import read_evaluators, read_policy

    return FileReaders(read_evaluators, read_policy, read_public_key)


def _url(listener: socket.socket, tls: TlsFiles | None) -> str:
    """Returns the listener's URL, and warns if other machines can reach it without TLS."""
    host, port = listener.getsockname()[:2]
    if not (tls or ip_address(host).is_loopback):
        logger.warning("listening beyond this machine without TLS; tokens and content cross in the clear", port=port)
    if ip_address(host).is_unspecified:
        host = socket.gethostname()
    elif ":" in host:
        host = f"[{host}]"
    return f"{'https' if tls else 'http'}://{host}:{port}"


def _token_file(home: Home, local: LocalLedger) -> Path | None:
    """Returns the file with a valid token of the first administrator, whom it creates in a team with no principals.

    The token is never printed, since a server's standard output is often a log that others read.
    """
    file = home.keys / f"admin-{home.team}.token"
    if not local.api.team.principals(limit=1).items:
        with suppress(BadInputError):  # Another process of this server was first.
            write_private(file, f"{local.first_administrator()}\n".encode(), replace=True)
    with suppress(FileNotFoundError, NotAuthorisedError):
        Session.of_token(local.ledger, file.read_text().strip())
        return file
    return None


def _watch(local: LocalLedger, stopping: Event, embedded: bool, second_process: BackgroundProcess) -> None:
    """Keeps the background process alive until the server stops, and raises if the embedded database has died.

    An external database may come back by itself, but the embedded one only starts with the server.
    """
    while not stopping.wait(_WATCH_SECONDS):
        second_process.keep_alive()
        if embedded:
            local.ledger.teams()


def run_server(
    addresses: ServerAddresses,
    limits: ServerLimits,
    only: Collection[str],
    stopping: Event,
    on_ready: Callable[[RunningServer], None],
) -> None:
    """Runs the parts named in `only`, or the usual ones if it is empty, until `stopping` is set."""
    home = Home.from_environment()
    tls = TlsFiles.of(addresses.tls_cert, addresses.tls_key)
    team_storage_mb = limits.team_storage_mb or home.team_storage_mb or _TEAM_STORAGE_MB
    home = home.model_copy(update={"server": None, "team_storage_mb": team_storage_mb})
    advertised = None
    if addresses.internal_url:
        from evalledger_host.remote.transport import checked_url

        advertised = checked_url(addresses.internal_url, "--internal-url")
    embedded = home.database_url is None
    parts = set(only) or {"public", "internal", "projector", "checkpointer"}
    if embedded and not only:
        parts.add("worker")
    if "worker" in only:
        home.worker_resources(executes=True)  # Raises now if this machine cannot run suites.
    environment = home.host_environment(personal=False)
    log_as_json()
    with ExitStack() as held:
        public = held.enter_context(listening_socket(addresses.host, addresses.port)) if "public" in parts else None
        # A process with neither listener answers health checks on the internal port.
        private = None
        if "internal" in parts or public is None:
            private = held.enter_context(listening_socket(addresses.internal_host, addresses.internal_port))
        database = held.enter_context(
            open_database(home, migrating=False, connections=20, name=SERVER_APPLICATION_NAME)
        )
        local = LocalLedger(home, database, limits.lease_seconds)
        ledger = local.ledger
        if "internal" in parts:
            leases.extend_all(database, limits.lease_seconds)
        local.set_up()
        if parts & {"public", "internal"} and environment.path.exists():
            for team in ledger.teams():
                settings.record_config(ledger.writer(team), environment.config)
        if "worker" in parts:  # Now, so that a trust file that is exported before its first run has it.
            enrol_local_worker(home, ledger, home.team)
        service = Service(
            ledger,
            spool=home.home,
            max_upload_bytes=limits.upload_mb << 20,
            client_rate=RateLimit(limits.requests_a_second),
            host_rate=RateLimit(limits.requests_a_second * _HOST_RATE_FACTOR),
            max_uploads=limits.listeners.uploads,
            tokenless_rate=limits.listeners.tokenless_rate,
            ingest_url=advertised,
            ingest_port=private.getsockname()[1] if private else addresses.internal_port,
        )
        if "internal" in parts:
            held.enter_context(background.running(background.sweeper(ledger)))
            held.enter_context(background.running(background.expirer(ledger)))
        connection_limits = limits.listeners.for_each_of(2 if public and private else 1, logger.warning)

        def listen(name: str, app: FastAPI, listener: socket.socket) -> None:
            count_refusal = partial(service.metrics.count_refusal, name)
            held.enter_context(
                Listener(bind_service(app, name, service), listener, tls, connection_limits, count_refusal).in_thread()
            )

        if private:
            routers = internal.ROUTERS if "internal" in parts else []
            listen("internal", build_app(routers), private)
        if public:
            listen("public", with_console(public_app(), file_readers, ServerSignIns(ledger)), public)
        second_process = held.enter_context(closing(BackgroundProcess(parts, limits.lease_seconds, team_storage_mb)))
        reduce_garbage_collection()
        held.callback(service.draining.set)
        url = _url(public, tls) if public else None
        internal_url = _url(private, tls) if private else None
        token_file = _token_file(home, local) if public else None
        on_ready(RunningServer(home.team, url, internal_url, token_file, sorted(parts)))
        logger.info("ready", parts=sorted(parts))
        _watch(local, stopping, embedded, second_process)
        logger.info("draining")
    logger.info("stopped")
