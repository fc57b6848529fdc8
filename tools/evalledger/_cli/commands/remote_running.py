"""`runner key` and `runner serve`."""

import asyncio
import socket
import ssl
from pathlib import Path

from evalledger._cli import reply
from evalledger._cli.commands.working import until_signalled
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import tell
from evalledger._local.home import Home
from evalledger_kernel.errors import BadInputError, UnavailableError


def own_key() -> Outcome:
    home = Home.from_environment()
    key = home.runner_signer().key_id
    lines = [key, f"Register {home.public_runner_key} under `runners` in the config.yaml of each host that uses it."]
    return Outcome({"keyId": key, "file": str(home.public_runner_key)}, lines)


def _tls(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if not (certificate or key):
        return None
    if not (certificate and key):
        raise BadInputError("usage", "give both --tls-cert and --tls-key")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key)
    except OSError as error:
        raise BadInputError("invalid_key", f"cannot use the TLS certificate and key: {error.strerror}") from None
    return context


def serve(address: str, port: int, certificate: Path | None, key: Path | None) -> None:
    from evalledger_host.remote_runner.server import RunnerService

    home = Home.from_environment()
    home.create()
    tls, signer = _tls(certificate, key), home.runner_signer()
    service = RunnerService(home.machine(executes=True), signer, home.runner_memory, tell)
    try:
        listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except (OSError, UnicodeError) as error:
        raise UnavailableError("address_unavailable", f"cannot listen on {address}, port {port}: {error}") from None
    url = f"http{'s' * bool(tls)}://{f'[{address}]' if ':' in address else address}:{listener.getsockname()[1]}"
    data = {"url": url, "keyId": signer.key_id, "file": str(home.public_runner_key), "teams": sorted(service.hosts)}
    with listener, until_signalled() as stopping:
        reply.current.get().give(Outcome(data, [f"Running attempts at {url}, as {signer.key_id}"]))
        asyncio.run(service.serve(listener, tls, stopping))
