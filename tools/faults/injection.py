"""Injects each kind of fault, and schedules faults from a seed. An injection returns once it has taken effect."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from random import Random
from typing import NamedTuple

import psutil

from faults.bucket import Bucket
from faults.deployment import Deployment, Server, Worker
from faults.disks import Disk
from faults.observations import ViolationError
from faults.processes import Process
from faults.relay import Relay
from faults.suites import PausedAttempt, orphans, pause_an_attempt

ROUND_FAULTS = 50

# The kernel ends a sandbox at once. This allows for a busy machine.
_ORPHAN_SECONDS = 10


class Fault(NamedTuple):
    """One scheduled fault.

    `choice` picks among the moments at which its kind can strike, and `side` one of the two servers. `seconds` is a
    pause before it, or sets how long it lasts.
    """

    kind: str
    choice: int
    seconds: float
    side: int


Injection = Callable[[Deployment, Fault], None]


def _cut(deployment: Deployment, relay: Relay, meanwhile: Callable[[], None] = lambda: None) -> None:
    """Waits for the relay to withhold a response, calls `meanwhile`, and then cuts that connection."""
    with relay.withholding() as held:
        deployment.until(held.is_set, "an answer to keep back")
        meanwhile()


def _strike(deployment: Deployment, fault: Fault, kill: Callable[[], None], relays: Sequence[Relay]) -> None:
    """Calls `kill`, either while one of the relays withholds a response or after a pause."""
    moment = fault.choice % (len(relays) + 1)
    if moment < len(relays):
        _cut(deployment, relays[moment], kill)
    else:
        time.sleep(fault.seconds)
        kill()


def _kill(deployment: Deployment, fault: Fault, process: Process, *relays: Relay) -> None:
    """Kills and restarts a process. The next fault may strike while it is still starting."""
    deployment.wait_for(process)
    _strike(deployment, fault, process.kill, relays)
    process.start()


def _server(deployment: Deployment, fault: Fault) -> Server:
    return deployment.servers[fault.side]


def _kill_server(deployment: Deployment, fault: Fault) -> None:
    server = _server(deployment, fault)
    _kill(deployment, fault, server.process, server.sql, server.worker.link)


def _restart_worker(worker: Worker) -> None:
    """Restarts a worker that was killed alone, once it is seen that none of its sandboxed processes has outlived it."""
    deadline = time.monotonic() + _ORPHAN_SECONDS
    while left := orphans():
        if time.monotonic() > deadline:
            raise ViolationError(f"processes outlived {worker.process.name}: {', '.join(left)}")
        time.sleep(0.02)
    worker.process.start()


def _kill_worker(deployment: Deployment, fault: Fault, worker: Worker) -> None:
    deployment.wait_for(worker.process)
    _strike(deployment, fault, worker.process.kill_alone, [worker.calls, worker.link])
    _restart_worker(worker)


def _pause_an_attempt(deployment: Deployment) -> tuple[Worker, PausedAttempt]:
    """Waits until some worker's subject is answering, stops the subject, and notes that its attempt cannot pass."""
    found: list[tuple[Worker, PausedAttempt]] = []

    def has_paused() -> bool:
        for worker in deployment.workers:
            if attempt := pause_an_attempt(worker.process.descendants()):
                found.append((worker, attempt))
                return True
        return False

    deployment.until(has_paused, "a suite to run in the sandbox")
    worker, attempt = found[0]
    deployment.observations.killed_attempts.add((attempt.suite, attempt.number))
    return worker, attempt


def _kill_worker_in_suite(deployment: Deployment, _: Fault) -> None:
    worker, _attempt = _pause_an_attempt(deployment)
    worker.process.kill_alone()
    _restart_worker(worker)


def _kill_suite(deployment: Deployment, fault: Fault) -> None:
    """Kills a suite's runner or its subject, inside the sandbox. The worker lives on, and must record the failure."""
    _, attempt = _pause_an_attempt(deployment)
    with suppress(psutil.NoSuchProcess):  # The worker has lost its lease meanwhile, and ended the attempt itself.
        if fault.choice % 2:
            attempt.subject.kill()
        else:
            attempt.runner.kill()
            attempt.subject.resume()


def _commit_links(deployment: Deployment, fault: Fault) -> list[Relay]:
    return [_server(deployment, fault).sql, deployment.local_worker.link]


def _fail_over(deployment: Deployment, fault: Fault) -> None:
    """Kills the primary for good, promotes the standby, and gives that a new standby."""
    database = deployment.database
    deployment.until(database.is_replicated, "the standby to catch up")
    _strike(deployment, fault, database.primary.kill, _commit_links(deployment, fault))
    database.promote()


def _bucket(deployment: Deployment) -> Bucket:
    assert isinstance(deployment.content, Bucket)
    return deployment.content


def _fill_database_disk(deployment: Deployment, fault: Fault) -> None:
    """Fills PostgreSQL's disk.

    A table that cannot grow fails a transaction, and a write-ahead log that cannot grow stops PostgreSQL.
    """
    postgres = deployment.database.primary
    is_for_the_log = fault.choice % 2
    words = "PANIC" if is_for_the_log else "No space left on device"
    before = postgres.count_in_log(words)

    def has_struck() -> bool:
        if is_for_the_log:
            postgres.end_log_segment()
        return postgres.count_in_log(words) > before

    deployment.wait_for(postgres)
    with postgres.disk.full():
        deployment.until(has_struck, "PostgreSQL to run out of room")
        time.sleep(2 * fault.seconds)


def _fill_content_disk(deployment: Deployment, fault: Fault) -> None:
    """Fills the blob store's disk until an upload is refused."""
    assert isinstance(deployment.content, Disk)
    refusals = deployment.observations.refusals
    before = refusals["storage_unavailable"]
    with deployment.content.full():
        deployment.until(lambda: refusals["storage_unavailable"] > before, "an upload to be refused")
        time.sleep(2 * fault.seconds)


KINDS: dict[str, Injection] = {
    "kill a server": _kill_server,
    "kill the projector": lambda deployment, fault: _kill(
        deployment, fault, deployment.projector, deployment.projector_sql
    ),
    "kill a remote worker": lambda deployment, fault: _kill_worker(
        deployment, fault, _server(deployment, fault).worker
    ),
    "kill the database's worker": lambda deployment, fault: _kill_worker(deployment, fault, deployment.local_worker),
    "kill a sandbox's worker": _kill_worker_in_suite,
    "kill a sandboxed suite": _kill_suite,
    "kill the primary": lambda deployment, fault: _kill(
        deployment, fault, deployment.database.primary, *_commit_links(deployment, fault)
    ),
    "kill the standby": lambda deployment, fault: _kill(deployment, fault, deployment.database.standby),
    "promote the standby": _fail_over,
    "kill the bucket": lambda deployment, fault: _kill(
        deployment, fault, _bucket(deployment), _bucket(deployment).link
    ),
    "cut a host's answer": lambda deployment, _: _cut(deployment, deployment.host_link),
    "cut a worker's answer": lambda deployment, fault: _cut(deployment, _server(deployment, fault).worker.link),
    "cut a client's answer": lambda deployment, _: _cut(deployment, deployment.client_link),
    "cut the bucket's answer": lambda deployment, _: _cut(deployment, _bucket(deployment).link),
    "cut a server's commit": lambda deployment, fault: _cut(deployment, _server(deployment, fault).sql),
    "cut the projector's commit": lambda deployment, _: _cut(deployment, deployment.projector_sql),
    "cut a worker's commit": lambda deployment, _: _cut(deployment, deployment.local_worker.link),
    "fill the database's disk": _fill_database_disk,
    "fill the content's disk": _fill_content_disk,
}
_BUCKET_KINDS = ("kill the bucket", "cut the bucket's answer")
_FOLDER_KINDS = ("fill the content's disk",)


def uses_bucket(seed: int) -> bool:
    """Returns whether a seed's ledger keeps its content in a bucket. If not, it keeps it in a folder."""
    return seed % 2 == 1


def kinds_for(seed: int) -> list[str]:
    """Returns the kinds of fault that can strike a seed's ledger."""
    return [kind for kind in KINDS if kind not in (_FOLDER_KINDS if uses_bucket(seed) else _BUCKET_KINDS)]


def schedule(seed: int, faults: int) -> list[list[Fault]]:
    """Returns the faults for a seed, in rounds. Every kind comes once, in a shuffled order, before any comes again."""
    random, kinds = Random(seed), kinds_for(seed)
    planned: list[Fault] = []
    while len(planned) < faults:
        for kind in random.sample(kinds, len(kinds)):
            planned.append(Fault(kind, random.randrange(6), random.uniform(0, 0.5), random.randrange(2)))
    return [planned[start : min(start + ROUND_FAULTS, faults)] for start in range(0, faults, ROUND_FAULTS)]
