"""The `runner` commands, which make this machine a remote runner: it runs suites for hosts elsewhere."""

from typing import Annotated

from typer import Option

from evalledger._cli import listener_options as listener
from evalledger._cli.command_set import CommandSet
from evalledger._cli.connection import current_home
from evalledger._cli.outcome import Outcome
from evalledger._cli.reply import announce_ready
from evalledger._cli.signals import until_signalled
from evalledger._cli.terminal import tell

app = CommandSet()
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
    port: listener.Port = 8422,
    tls_cert: listener.TlsCert = None,
    tls_key: listener.TlsKey = None,
    max_connections: listener.MaxConnections = listener.CONNECTIONS,
    max_uploads: listener.MaxUploads = listener.UPLOADS,
    tokenless_rate_limit: listener.TokenlessRateLimit = None,
    head_seconds: listener.HeadSeconds = listener.HEAD_SECONDS,
    stall_seconds: listener.StallSeconds = listener.STALL_SECONDS,
    idle_seconds: listener.IdleSeconds = listener.IDLE_SECONDS,
) -> None:
    """Run suites for the hosts that config.yaml names, until stopped."""
    import uvloop

    from evalledger._local.listener_limits import ListenerLimits
    from evalledger._local.runner_listener import runner_app
    from evalledger_api.listeners import Listener, TlsFiles, listening_socket
    from evalledger_api.web.anonymous_limit import AnonymousLimit
    from evalledger_api.web.limits import UploadLimit
    from evalledger_host.remote_runner.server import RunnerService

    tokenless_rate = tokenless_rate_limit or listener.TOKENLESS_RATE
    limits = ListenerLimits(max_connections, max_uploads, tokenless_rate, head_seconds, stall_seconds, idle_seconds)
    home = current_home()
    home.create()
    tls = TlsFiles.of(tls_cert, tls_key)
    signer = home.runner_signer()
    service = RunnerService(home.worker_resources(executes=True), signer, home.runner_memory, tell)
    application = runner_app(service, AnonymousLimit(limits.tokenless_rate), UploadLimit(limits.uploads))
    with listening_socket(address, port) as socket, until_signalled() as stopping:
        server = Listener(application, socket, tls, limits.for_each_of(1, tell))
        host = f"[{address}]" if ":" in address else address
        url = f"{'https' if tls else 'http'}://{host}:{socket.getsockname()[1]}"
        data = {"url": url, "keyId": signer.key_id, "file": str(home.public_runner_key), "teams": sorted(service.hosts)}
        announce_ready(Outcome(data, [f"The runner is listening at {url}, and signs with key {signer.key_id}"]))
        uvloop.run(service.serve(server.in_task(), stopping))
