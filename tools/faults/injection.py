"""Injects each kind of fault, and schedules faults from a seed. An injection returns once it has taken effect."""

import time
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from faults.deployment import Deployment
from faults.processes import Process
from faults.relay import Relay

ROUND_FAULTS = 20


class Fault(NamedTuple):
    """One scheduled fault.

    `choice` picks among the moments at which its kind can strike. `seconds` is a pause before it, or sets how long it
    lasts.
    """

    kind: str
    choice: int
    seconds: float


def _cut(deployment: Deployment, relay: Relay, meanwhile: Callable[[], None] = lambda: None) -> None:
    """Waits for the relay to withhold a response, calls `meanwhile`, and then cuts that connection."""
    with relay.withholding() as held:
        deployment.until(held.is_set, "an answer to keep back")
        meanwhile()


def _kill(deployment: Deployment, fault: Fault, process: Process, *relays: Relay) -> None:
    """Kills and restarts a process, either while one of the relays withholds a response or after a pause.

    The next fault may strike while the process is still starting.
    """
    deployment.wait_for(process)
    moment = fault.choice % (len(relays) + 1)
    if moment < len(relays):
        _cut(deployment, relays[moment], process.kill)
    else:
        time.sleep(fault.seconds)
        process.kill()
    process.start()


def _fill_database_disk(deployment: Deployment, fault: Fault) -> None:
    """Fills PostgreSQL's disk.

    A table that cannot grow fails a transaction, and a write-ahead log that cannot grow stops PostgreSQL.
    """
    postgres = deployment.postgres
    is_for_the_log = fault.choice % 2
    words = "PANIC" if is_for_the_log else "No space left on device"
    before = postgres.count_in_log(words)

    def has_struck() -> bool:
        if is_for_the_log:
            postgres.end_log_segment()
        return postgres.count_in_log(words) > before

    deployment.wait_for(postgres)
    with deployment.database_disk.full():
        deployment.until(has_struck, "PostgreSQL to run out of room")
        time.sleep(2 * fault.seconds)


def _fill_content_disk(deployment: Deployment, fault: Fault) -> None:
    """Fills the blob store's disk until an upload is refused."""
    refusals = deployment.observations.refusals
    before = refusals["storage_unavailable"]
    with deployment.content_disk.full():
        deployment.until(lambda: refusals["storage_unavailable"] > before, "an upload to be refused")
        time.sleep(2 * fault.seconds)


KINDS: dict[str, Callable[[Deployment, Fault], None]] = {
    "kill the server": lambda deployment, fault: _kill(
        deployment, fault, deployment.server, deployment.server_sql, deployment.worker_link
    ),
    "kill the projector": lambda deployment, fault: _kill(
        deployment, fault, deployment.projector, deployment.projector_sql
    ),
    "kill the remote worker": lambda deployment, fault: _kill(
        deployment, fault, deployment.worker, deployment.worker_calls, deployment.worker_link
    ),
    "kill the database's worker": lambda deployment, fault: _kill(
        deployment, fault, deployment.local_worker, deployment.local_worker_calls, deployment.local_worker_sql
    ),
    "kill PostgreSQL": lambda deployment, fault: _kill(
        deployment, fault, deployment.postgres, deployment.server_sql, deployment.local_worker_sql
    ),
    "cut a host's answer": lambda deployment, _: _cut(deployment, deployment.host_link),
    "cut a worker's answer": lambda deployment, _: _cut(deployment, deployment.worker_link),
    "cut a client's answer": lambda deployment, _: _cut(deployment, deployment.client_link),
    "cut the server's commit": lambda deployment, _: _cut(deployment, deployment.server_sql),
    "cut the projector's commit": lambda deployment, _: _cut(deployment, deployment.projector_sql),
    "cut a worker's commit": lambda deployment, _: _cut(deployment, deployment.local_worker_sql),
    "fill the database's disk": _fill_database_disk,
    "fill the content's disk": _fill_content_disk,
}


def schedule(seed: int, faults: int) -> list[list[Fault]]:
    """Returns the faults for a seed, in rounds. Every kind comes once, in a shuffled order, before any comes again."""
    random = Random(seed)
    planned: list[Fault] = []
    while len(planned) < faults:
        shuffled = random.sample(list(KINDS), len(KINDS))
        planned += [Fault(kind, random.randrange(6), random.uniform(0, 0.5)) for kind in shuffled]
    return [planned[start : min(start + ROUND_FAULTS, faults)] for start in range(0, faults, ROUND_FAULTS)]
