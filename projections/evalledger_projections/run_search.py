"""Searches the list of runs by name and verdict."""

from evalledger_ingestion.store.database import Database
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.paging import page_of
from evalledger_projections import runs
from evalledger_schemas.api import Page
from evalledger_schemas.base import Verdict
from evalledger_schemas.views import RunView

_RUNS_AT_ONCE = 200
_MOST_RUNS_SEARCHED = 5_000


def search(
    database: Database,
    team: str,
    keys: Keyring,
    *,
    before: int | None,
    limit: int,
    name: str | None,
    verdict: Verdict | None,
) -> Page[RunView]:
    """Returns a page of matching runs, newest first.

    A revoked key changes a verdict without touching its run, so no column holds the verdict. A filter therefore looks
    at each run's view, and stops after a fixed number of them.
    """
    found: list[tuple[str, RunView]] = []
    batch_size = max(limit + 1, _RUNS_AT_ONCE if name or verdict else 0)
    for _ in range(0, _MOST_RUNS_SEARCHED, batch_size):
        with database.snapshot() as sql:
            batch = runs.newest(sql, team, keys, before, batch_size)
        found += [
            (str(position), view)
            for position, view in batch
            if (name or "").casefold() in view.name.casefold() and verdict in (None, view.gate.verdict)
        ]
        if len(found) > limit or len(batch) < batch_size:
            return page_of(found, limit)
        before = batch[-1][0]
    return Page(items=[view for _, view in found], next=str(before))
