"""Searches the list of runs."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import datetime

from evalledger_ingestion.store.database import Database
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.paging import page_of
from evalledger_projections import runs
from evalledger_schemas.api import Page
from evalledger_schemas.views import RunView

_RUNS_AT_ONCE = 200
_MOST_RUNS_SEARCHED = 5_000

_MATCHING = """
    SELECT opened_at, facts FROM evalledger.view_runs
    WHERE team = %(team)s AND opened_at < %(before)s
      AND (%(name)s::text IS NULL OR strpos(folded_name, %(name)s) > 0)
      AND (%(branch)s::text IS NULL OR branch = %(branch)s)
      AND (%(commit)s::text IS NULL OR (commit >= %(commit)s AND commit < %(commit)s || 'g'))
      AND (%(start)s::timestamptz IS NULL OR started_at >= %(start)s)
      AND (%(end)s::timestamptz IS NULL OR started_at < %(end)s)
    ORDER BY opened_at DESC LIMIT %(limit)s
"""


@dataclass(frozen=True)
class RunFilter:
    """What a run's first event must say. `name` is a case-folded part of its name, and `commit` a prefix."""

    name: str | None
    branch: str | None
    commit: str | None
    start: datetime | None
    end: datetime | None


def search(
    database: Database,
    team: str,
    keys: Keyring,
    wanted: RunFilter,
    accepts: Callable[[RunView], bool] | None,
    *,
    before: int | None,
    limit: int,
) -> Page[RunView]:
    """Returns a page of matching runs, newest first.

    No column holds a verdict, which a revoked key changes without touching its run, nor a gate's name, which no event
    has. `accepts` therefore looks at each run's view, and the page ends after a fixed number of them.
    """
    found: list[tuple[str, RunView]] = []
    batch_size = max(limit + 1, _RUNS_AT_ONCE if accepts else 0)
    before = 2**63 - 1 if before is None else before
    for _ in range(0, _MOST_RUNS_SEARCHED, batch_size):
        with database.snapshot() as sql:
            arguments = asdict(wanted) | {"team": team, "before": before, "limit": batch_size}
            batch = sql.execute(_MATCHING, arguments).fetchall()
            views = runs.views_of(sql, team, keys, batch)
        placed = zip(batch, views, strict=True)
        found += [(str(row["opened_at"]), view) for row, view in placed if accepts is None or accepts(view)]
        if len(found) > limit or len(batch) < batch_size:
            return page_of(found, limit)
        before = batch[-1]["opened_at"]
    return Page(items=[view for _, view in found], next=str(before))
