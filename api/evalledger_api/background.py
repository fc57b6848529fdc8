"""The server's background jobs: projecting, signing checkpoints, abandoning dead work, and expiring content."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import Event, Thread
from typing import NamedTuple, TypeVar

from evalledger_api.logs import logger
from evalledger_api.operations import retention
from evalledger_api.operations.ledger import Ledger
from evalledger_ingestion.control import leases

Result = TypeVar("Result")

_PAUSE_AFTER_FAILURE = 1


class BackgroundJob(NamedTuple):
    """Work that is repeated for each of `teams`, with a pause of `seconds` when there is nothing to do.

    `step` does some work for one team, and returns True if more is waiting.
    """

    name: str
    seconds: float
    teams: Callable[[], list[str]]
    step: Callable[[str], bool | None]


def projector(ledger: Ledger) -> BackgroundJob:
    """Returns the job that brings the projections up to date with the log."""

    def step(team: str) -> bool:
        return ledger.projector.step(team) < ledger.writer(team).size()

    return BackgroundJob("projector", 0.5, lambda: list(ledger.projector.lag()), step)


def checkpointer(ledger: Ledger) -> BackgroundJob:
    """Returns the job that signs a checkpoint for each log that has grown."""

    def step(team: str) -> None:
        ledger.checkpointer.catch_up(team)

    return BackgroundJob("checkpointer", 0.5, ledger.checkpointer.teams_behind, step)


def sweeper(ledger: Ledger) -> BackgroundJob:
    """Returns the job that deletes the files of destroyed content, and abandons work whose host has gone."""

    def teams() -> list[str]:
        ledger.content.remove_destroyed_files()
        return ledger.teams()

    def step(team: str) -> None:
        leases.abandon_unattended(ledger.writer(team))

    return BackgroundJob("sweeper", 2, teams, step)


def expirer(ledger: Ledger) -> BackgroundJob:
    """Returns the job that destroys content which is past its retention period.

    It runs seldom, since each round that finds something records an event. Reads enforce expiry without it.
    """
    return BackgroundJob("expirer", 60, ledger.teams, partial(retention.sweep, ledger))


def _repeat(job: BackgroundJob, stop: Event) -> None:
    """Runs a job until `stop` is set. A failure for one team never holds up another team's work."""
    paused_until: dict[str | None, float] = {}

    def attempt(team: str | None, work: Callable[[], Result]) -> Result | None:
        if time.monotonic() >= paused_until.get(team, 0):
            try:
                return work()
            except Exception:
                logger.exception("job failed", job=job.name, team=team)
                paused_until[team] = time.monotonic() + _PAUSE_AFTER_FAILURE
        return None

    while not stop.is_set():
        teams = attempt(None, job.teams) or []
        has_more = [attempt(team, partial(job.step, team)) for team in teams]
        stop.wait(0 if any(has_more) else job.seconds)


@contextmanager
def running(job: BackgroundJob) -> Iterator[None]:
    """Runs a job in a thread for the length of the `with` block."""
    stop = Event()
    thread = Thread(target=_repeat, args=(job, stop), name=job.name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
