"""Commands that operate a server: `serve`, `worker`, `migrate` and `rebuild`.

The `runner` group makes this machine a remote runner, which runs suites for hosts elsewhere.
"""

from __future__ import annotations

from contextlib import closing
from enum import StrEnum
from pathlib import Path
from shlex import quote
from threading import Event
from typing import TYPE_CHECKING, Annotated

from typer import Option

from evalledger._backend.connection import current_home, open_backend
from evalledger._backend.signals import until_signalled
from evalledger._cli.command_set import CommandSet
from evalledger._cli.outcome import Outcome, announce_ready
from evalledger._cli.terminal import tell
from evalledger_schemas.errors import NotAuthorisedError

if TYPE_CHECKING:
    from evalledger._home import Home
    from evalledger._local.server_process import RunningServer
    from evalledger_host.attempts.worker_resources import WorkerResources

app = CommandSet()

# The options that `serve` and `runner serve` share, and their defaults.
CONNECTIONS = 1024
UPLOADS = 32
TOKENLESS_RATE = 20
HEAD_SECONDS = 10
STALL_SECONDS = 30
IDLE_SECONDS = 5

Port = Annotated[int, Option(metavar="N", min=0, max=65_535, help="The port to listen on; 0 picks a free one.")]
TlsCert = Annotated[Path | None, Option(metavar="PEM", help="Serve HTTPS with this certificate chain.")]
TlsKey = Annotated[Path | None, Option(metavar="PEM", help="The certificate's private key.")]
MaxConnections = Annotated[
    int, Option(metavar="N", min=1, max=1_000_000, help="The most open connections to each listener.")
]
MaxUploads = Annotated[int, Option(metavar="N", min=1, help="The most uploads at once. One team may use half of them.")]
TokenlessRateLimit = Annotated[
    int | None, Option(metavar="N", min=1, help="The most requests a second from an address with no valid credential.")
]
HeadSeconds = Annotated[
    int, Option(metavar="N", min=1, max=3600, help="How long a client may take to send a request's headers.")
]
StallSeconds = Annotated[
    int, Option(metavar="N", min=1, max=3600, help="How long a client may stall while it sends or reads a body.")
]
IdleSeconds = Annotated[
    int, Option(metavar="N", min=1, max=86_400, help="How long a connection may stay idle between requests.")
]


class Part(StrEnum):
    """A part of the server that can run in a process of its own."""

    PUBLIC = "public"
    INTERNAL = "internal"
    PROJECTOR = "projector"
    CHECKPOINTER = "checkpointer"
    WORKER = "worker"


def _announce_server(server: RunningServer) -> None:
    data = {
        "team": server.team,
        "url": server.url,
        "internalUrl": server.internal_url,
        "tokenFile": server.token_file and str(server.token_file),
        "parts": server.parts,
    }
    addresses = {
        "public API": server.url,
        "console": server.url and f"{server.url}/console",
        "internal": server.internal_url,
    }
    lines = [f"Running: {', '.join(server.parts)}"]
    lines += [f"  {name:<14}{address}" for name, address in addresses.items() if address]
    if server.url:
        if server.token_file:
            print_token = f"cat {quote(str(server.token_file))}"
        else:
            print_token = "EVALLEDGER_SERVER= EVALLEDGER_TOKEN= evalledger token create NAME"
        lines += [
            "",
            f"To sign in as an administrator of team {server.team}:",
            f"  export EVALLEDGER_SERVER={server.url}",
            f"  export EVALLEDGER_TOKEN=$({print_token})",
            "  evalledger console   # prints a link that signs a browser in",
        ]
    announce_ready(Outcome(data, lines))


@app.command("serve", with_config=True)
def serve(
    host: Annotated[
        str, Option(metavar="ADDRESS", help="The address of the public API and the console.")
    ] = "127.0.0.1",
    port: Port = 8420,
    internal_host: Annotated[
        str, Option(metavar="ADDRESS", help="The address of the internal API, which hosts and workers use.")
    ] = "127.0.0.1",
    internal_port: Annotated[int, Option(metavar="N", min=0, max=65_535, help="The internal API's port.")] = 8421,
    internal_url: Annotated[
        str | None, Option(metavar="URL", help="Behind a proxy, the internal API's URL as hosts reach it.")
    ] = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    only: Annotated[
        list[Part] | None, Option(case_sensitive=False, help="Run only this part of the server. May be repeated.")
    ] = None,
    rate_limit: Annotated[int, Option(metavar="N", min=1, help="The most requests a second from each member.")] = 200,
    max_upload_mb: Annotated[int, Option(metavar="N", min=1, help="The largest upload, in MiB.")] = 8192,
    max_connections: MaxConnections = CONNECTIONS,
    max_uploads: MaxUploads = UPLOADS,
    tokenless_rate_limit: TokenlessRateLimit = None,
    head_seconds: HeadSeconds = HEAD_SECONDS,
    stall_seconds: StallSeconds = STALL_SECONDS,
    idle_seconds: IdleSeconds = IDLE_SECONDS,
    team_storage_mb: Annotated[
        int | None,
        Option(metavar="N", min=1, help="The most content that a team may store, in MiB; 102400 by default."),
    ] = None,
    lease_seconds: Annotated[
        int, Option(metavar="N", min=2, max=3600, help="How long a worker may be silent before another takes over.")
    ] = 15,
) -> None:
    """Serve this machine's ledger to a team, with a web console."""
    from evalledger._local.listener_limits import ListenerLimits
    from evalledger._local.server_process import ServerAddresses, ServerLimits, run_server

    addresses = ServerAddresses(host, port, internal_host, internal_port, internal_url, tls_cert, tls_key)
    tokenless_rate = tokenless_rate_limit or max(TOKENLESS_RATE, rate_limit // 10)
    listeners = ListenerLimits(max_connections, max_uploads, tokenless_rate, head_seconds, stall_seconds, idle_seconds)
    limits = ServerLimits(rate_limit, max_upload_mb, lease_seconds, listeners, team_storage_mb)
    with until_signalled() as stopping:
        run_server(addresses, limits, set(only or ()), stopping, _announce_server)


def _announce_worker(team: str, key_id: str, ledger: str) -> None:
    sentence = f"Waiting for work from team {team} of {ledger}, and signing with key {key_id}"
    announce_ready(Outcome({"team": team, "host": key_id}, [sentence]))


def _work_for_server(home: Home, resources: WorkerResources, stopping: Event) -> None:
    from evalledger._backend.server import ingest_url
    from evalledger._home import now
    from evalledger_host.managed.connector_reports import reporting_connectors
    from evalledger_host.managed.worker import Worker
    from evalledger_host.recording.recorder import SigningHost
    from evalledger_host.remote.client import HostClient

    signer = home.host_signer()
    url = ingest_url(home)
    with closing(HostClient(url, home.team, signer)) as client:
        try:
            scope = client.scope()
        except NotAuthorisedError as error:
            remedy = f" with {home.public_host_key} and --scope managed" if error.code == "unknown_key" else ""
            raise NotAuthorisedError(error.code, error.message + remedy) from None
        if scope != "managed":
            raise NotAuthorisedError(
                "wrong_host", f"{signer.key_id} is a {scope} host; a worker needs the scope managed"
            )
        _announce_worker(home.team, signer.key_id, url)
        with reporting_connectors(resources.environment, now, client.report):
            Worker(resources, stopping, tell).work(lambda: [(SigningHost(signer, home.team, scope, now, tell), client)])


def _work_for_local_ledger(home: Home, resources: WorkerResources, stopping: Event) -> None:
    from evalledger._local.ledger import open_ledger
    from evalledger._local.worker import LocalWorker

    with open_ledger(home, writing=True) as local:
        local.apply_config()
        own_worker = LocalWorker(home, local.ledger, resources, stopping, tell)
        host, _ = own_worker.queue(home.team)
        _announce_worker(home.team, host.signer.key_id, "the local ledger")
        own_worker.work([home.team])


@app.command("worker", with_config=True)
def worker(
    imports_only: Annotated[bool, Option("--imports-only", help="Run no suites, and so need no sandbox.")] = False,
) -> None:
    """Take managed runs from the queue and run them, until stopped."""
    home = current_home()
    home.create()
    resources = home.worker_resources(executes=not imports_only)
    with until_signalled() as stopping:
        if home.server or home.ingest_url:
            _work_for_server(home, resources, stopping)
        else:
            _work_for_local_ledger(home, resources, stopping)


@app.command("migrate")
def migrate() -> Outcome:
    """Upgrade the database's schema to this version of evalledger."""
    from evalledger._local.ledger import open_database
    from evalledger_projections.projector import Projector

    with open_database(current_home().as_operator("migrate")) as database:
        Projector(database)
    applied = list(database.migrated)
    version = database.migrated.stop - 1
    sentence = f"The database is {'now' if applied else 'already'} at schema version {version}."
    return Outcome({"version": version, "applied": applied}, [sentence])


@app.command("rebuild")
def rebuild() -> Outcome:
    """Rebuild the projections, permissions and queue from the signed log."""
    with open_backend(as_found=True) as backend:
        position = backend.api.log.rebuild().position
    return Outcome({"position": position}, [f"Rebuilt the projections from {position:,} events."])


group = app.group("runner", "Run suites on this machine for hosts elsewhere.")


@group.command("key")
def show_runner_key() -> Outcome:
    """Show this machine's public runner key, creating it if needed."""
    home = current_home()
    key_id = home.runner_signer().key_id
    advice = f"Register {home.public_runner_key} under `runners` in the config.yaml of each host that uses it."
    return Outcome({"keyId": key_id, "file": str(home.public_runner_key)}, [key_id, advice])


@group.command("serve", with_config=True)
def serve_runner(
    address: Annotated[str, Option("--host", metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Port = 8422,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    max_connections: MaxConnections = CONNECTIONS,
    max_uploads: MaxUploads = UPLOADS,
    tokenless_rate_limit: TokenlessRateLimit = None,
    head_seconds: HeadSeconds = HEAD_SECONDS,
    stall_seconds: StallSeconds = STALL_SECONDS,
    idle_seconds: IdleSeconds = IDLE_SECONDS,
) -> None:
    """Run suites for the hosts that config.yaml names, until stopped."""
    import uvloop

    from evalledger._local.listener_limits import ListenerLimits
    from evalledger._local.runner_listener import runner_app
    from evalledger_api.listeners import Listener, TlsFiles, listening_socket
    from evalledger_host.remote_runner.server import RunnerService

    tokenless_rate = tokenless_rate_limit or TOKENLESS_RATE
    limits = ListenerLimits(max_connections, max_uploads, tokenless_rate, head_seconds, stall_seconds, idle_seconds)
    home = current_home()
    home.create()
    tls = TlsFiles.of(tls_cert, tls_key)
    signer = home.runner_signer()
    service = RunnerService(home.worker_resources(executes=True), signer, home.runner_memory, tell)
    with listening_socket(address, port) as socket, until_signalled() as stopping:
        server = Listener(runner_app(service, tokenless_rate, max_uploads), socket, tls, limits.for_each_of(1, tell))
        host = f"[{address}]" if ":" in address else address
        url = f"{'https' if tls else 'http'}://{host}:{socket.getsockname()[1]}"
        data = {"url": url, "keyId": signer.key_id, "file": str(home.public_runner_key), "teams": sorted(service.hosts)}
        announce_ready(Outcome(data, [f"The runner is listening at {url}, and signs with key {signer.key_id}"]))
        uvloop.run(service.serve(server.in_task(), stopping))
