"""`worker`, and what it shares with `serve`: running until a signal."""

import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from threading import Event, Thread

from evalledger._cli import reply
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import tell
from evalledger._local.home import Home, now
from evalledger_host.attempts.machine import Machine
from evalledger_host.managed.reporting import reporting
from evalledger_host.recording.recorder import Host
from evalledger_kernel.errors import NotAuthorisedError


@contextmanager
def until_signalled() -> Iterator[Event]:
    """The first SIGINT or SIGTERM asks for a clean stop. A second one does not wait for it."""
    stopping = Event()

    def hear(*_: object) -> None:
        if stopping.is_set():
            raise KeyboardInterrupt
        # In another thread, because a handler may interrupt one that holds the event's lock.
        Thread(target=stopping.set).start()

    previous = {kind: signal.signal(kind, hear) for kind in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stopping
    finally:
        for kind, handler in previous.items():
            signal.signal(kind, handler)


def _announce(team: str, key: str, where: str) -> None:
    reply.current.get().give(Outcome({"team": team, "host": key}, [f"Working for team {team} of {where}, as {key}"]))


def _for_server(home: Home, machine: Machine, stopping: Event) -> None:
    from evalledger._backend.server import ingest_url
    from evalledger_host.managed.worker import Worker
    from evalledger_host.remote.client import HostClient

    signer, url = home.host_signer(), ingest_url(home)
    with closing(HostClient(url, home.team, signer)) as dispatch:
        try:
            scope = dispatch.scope()
        except NotAuthorisedError as error:
            remedy = f" with {home.public_host_key} and --scope managed" * (error.code == "unknown_key")
            raise NotAuthorisedError(error.code, error.message + remedy) from None
        if scope != "managed":
            raise NotAuthorisedError(
                "wrong_host", f"{signer.key_id} is a {scope} host; a worker needs the scope managed"
            )
        _announce(home.team, signer.key_id, url)
        with reporting(machine.authority, now, dispatch.report):
            Worker(machine, stopping, tell).work(lambda: [(Host(signer, home.team, scope, now, tell), dispatch)])


def _for_this_home(home: Home, machine: Machine, stopping: Event) -> None:
    from evalledger._local.ledger import open_ledger
    from evalledger._local.worker import OwnWorker

    with open_ledger(home, writing=True) as local:
        local.take_config()
        own = OwnWorker(home, local.ledger, machine, stopping, tell)
        host, _ = own.queue(home.team)
        _announce(home.team, host.signer.key_id, "this home's ledger")
        own.work([home.team])


def worker(imports_only: bool) -> None:
    home = Home.from_environment()
    home.create()
    machine = home.machine(executes=not imports_only)
    with until_signalled() as stopping:
        (_for_server if home.server or home.ingest_url else _for_this_home)(home, machine, stopping)
