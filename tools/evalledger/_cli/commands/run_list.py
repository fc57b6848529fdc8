"""The `runs` command, which lists runs. It decides no gate, so it exits 0 whatever their verdicts."""

from __future__ import annotations

from typing import TYPE_CHECKING

from evalledger._backend.connection import fetch_first, open_api
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import STYLES, next_step, short_id, table, to_minute
from evalledger._cli.options import (
    Limit,
)
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import clip

if TYPE_CHECKING:
    from evalledger_schemas.views import RunView

app = CommandSet()


def _run_cells(view: RunView) -> tuple[str, ...]:
    from evalledger_kernel.gate.messages import cost_text

    planned = "?" if view.counts.planned is None else view.counts.planned
    verdict = "-" if view.status in ("queued", "running") else view.gate.verdict
    return (
        short_id(view.run_id),
        to_minute(view.started_at),
        "tainted" if view.tainted else verdict,
        f"{view.counts.passed}/{planned}",
        view.status,
        cost_text(view.cost),
        clip(view.name, 40),
    )


@app.command("runs")
def list_runs(limit: Limit = 50) -> Outcome:
    """List the runs, newest first."""
    with open_api() as api:
        found = fetch_first(limit + 1, api.runs.page)
    views = found[:limit]
    more = len(found) > limit
    data = {"runs": [view.model_dump() for view in views], "more": more}
    if not views:
        return Outcome(data, ["No runs yet. Next: evalledger run DIR, or evalledger import FILE"])
    headings = ("RUN", "STARTED (UTC)", "VERDICT", "PASSED", "STATUS", "COST", "NAME")
    lines = table(headings, [_run_cells(view) for view in views], STYLES)
    if more:
        lines.append("... and older ones; raise --limit to see them")
    return Outcome(data, [*lines, *next_step("show RUN")])
