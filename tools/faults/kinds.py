"""Each kind of fault, and the schedule that a seed gives. A fault returns once it was seen to strike."""

import time
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from faults.parts import Part
from faults.relay import Relay
from faults.rig import Rig

ROUND_FAULTS = 20


class Fault(NamedTuple):
    """`choice` picks among the moments at which its kind can strike; `seconds` is a pause, or how long it lasts."""

    kind: str
    choice: int
    seconds: float


def _cut(rig: Rig, relay: Relay, meanwhile: Callable[[], None] = lambda: None) -> None:
    with relay.holding() as held:
        rig.until(held.is_set, "an answer to keep back")
        meanwhile()


def _kill(rig: Rig, fault: Fault, part: Part, *relays: Relay) -> None:
    """While one of the relays keeps an answer back, or else at no moment in particular.

    The next fault may strike while the part is starting again.
    """
    rig.wait_for(part)
    if relay := (*relays, None)[fault.choice % (len(relays) + 1)]:
        _cut(rig, relay, part.kill)
    else:
        time.sleep(fault.seconds)
        part.kill()
    part.start()


def _fill_database_disk(rig: Rig, fault: Fault) -> None:
    """A table that cannot grow fails a transaction. A write-ahead log that cannot grow stops PostgreSQL."""
    postgres, is_for_the_log = rig.postgres, fault.choice % 2
    before = postgres.said(words := "PANIC" if is_for_the_log else "No space left on device")

    def has_struck() -> bool:
        if is_for_the_log:
            postgres.end_log_segment()
        return postgres.said(words) > before

    rig.wait_for(postgres)
    with rig.database_disk.full():
        rig.until(has_struck, "PostgreSQL to run out of room")
        time.sleep(2 * fault.seconds)


def _fill_content_disk(rig: Rig, fault: Fault) -> None:
    refusals = rig.notes.refusals
    before = refusals["storage_unavailable"]
    with rig.content_disk.full():
        rig.until(lambda: refusals["storage_unavailable"] > before, "an upload to be refused")
        time.sleep(2 * fault.seconds)


KINDS: dict[str, Callable[[Rig, Fault], None]] = {
    "kill the server": lambda rig, fault: _kill(rig, fault, rig.server, rig.server_sql, rig.worker_link),
    "kill the projector": lambda rig, fault: _kill(rig, fault, rig.projector, rig.projector_sql),
    "kill the remote worker": lambda rig, fault: _kill(rig, fault, rig.worker, rig.worker_calls, rig.worker_link),
    "kill the database's worker": lambda rig, fault: _kill(
        rig, fault, rig.own_worker, rig.own_worker_calls, rig.own_worker_sql
    ),
    "kill PostgreSQL": lambda rig, fault: _kill(rig, fault, rig.postgres, rig.server_sql, rig.own_worker_sql),
    "cut a host's answer": lambda rig, _: _cut(rig, rig.host_link),
    "cut a worker's answer": lambda rig, _: _cut(rig, rig.worker_link),
    "cut a client's answer": lambda rig, _: _cut(rig, rig.client_link),
    "cut the server's commit": lambda rig, _: _cut(rig, rig.server_sql),
    "cut the projector's commit": lambda rig, _: _cut(rig, rig.projector_sql),
    "cut a worker's commit": lambda rig, _: _cut(rig, rig.own_worker_sql),
    "fill the database's disk": _fill_database_disk,
    "fill the content's disk": _fill_content_disk,
}


def schedule(seed: int, faults: int) -> list[list[Fault]]:
    """In rounds. Every kind comes once, in a shuffled order, before any comes again."""
    chance, planned = Random(seed), list[Fault]()
    while len(planned) < faults:
        shuffled = chance.sample(list(KINDS), len(KINDS))
        planned += [Fault(kind, chance.randrange(6), chance.uniform(0, 0.5)) for kind in shuffled]
    return [planned[start : min(start + ROUND_FAULTS, faults)] for start in range(0, faults, ROUND_FAULTS)]
