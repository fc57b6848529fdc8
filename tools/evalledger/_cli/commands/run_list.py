"""The `runs` command, which lists runs. It decides no gate, so it exits 0 whatever their verdicts."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from evalledger._backend.connection import fetch_first, open_api
from evalledger._cli.command_set import CommandSet
from evalledger._cli.commands.gates import gate_name
from evalledger._cli.formatting import STYLES, next_step, short_id, table, to_minute
from evalledger._cli.options import Limit
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import clip
from evalledger_schemas.errors import BadInputError

if TYPE_CHECKING:
    from evalledger_schemas.source import Source
    from evalledger_schemas.views import RunView

app = CommandSet()


def _commit_prefix(text: str) -> str:
    if re.fullmatch("[0-9a-fA-F]{4,64}", text):
        return text
    from evalledger_host.workflows.checkouts import full_commit

    return full_commit(text)


def _commit_cells(source: Source | None) -> tuple[str, str]:
    """Returns a run's commit and branch. `*` marks files that differ from the commit's, and `?` a client's word."""
    if source is None or source.commit is None:
        return "-", "-"
    mark = "*" if source.dirty else "?" if source.dirty is None or source.asserted else ""
    return source.commit[:8] + mark, clip(source.branch or "-", 24)


def _run_cells(view: RunView, with_commit: bool) -> tuple[str, ...]:
    from evalledger_kernel.gate.messages import cost_text

    planned = "?" if view.counts.planned is None else view.counts.planned
    verdict = "-" if view.status in ("queued", "running") else view.gate.verdict
    return (
        short_id(view.run_id),
        to_minute(view.started_at),
        "tainted" if view.tainted else verdict,
        f"{view.counts.passed}/{planned}",
        view.status,
        cost_text(view.cost, view.gate),
        *(_commit_cells(view.source) if with_commit else ()),
        clip(view.name, 40),
    )


@app.command("runs")
def list_runs(
    name: Annotated[str | None, Option(metavar="TEXT", help="Any part of the run's name, in any letter case.")] = None,
    run_id: Annotated[str | None, Option("--id", metavar="ID", help="The run's id, or the start of it.")] = None,
    verdict: Annotated[
        Literal["pass", "fail", "inconclusive"] | None, Option(case_sensitive=False, help="The run's current verdict.")
    ] = None,
    gate: Annotated[str | None, Option(metavar="NAME", help="The gate's name, or its policy file.")] = None,
    branch: Annotated[str | None, Option(metavar="NAME", help="The branch that the run was made from.")] = None,
    commit: Annotated[str | None, Option(metavar="SHA", help="The run's commit: its id, a prefix, or HEAD.")] = None,
    since: Annotated[
        str | None, Option(metavar="DATE", help="The first day or time, in UTC: 2026-03-01, yesterday or 7d.")
    ] = None,
    until: Annotated[str | None, Option(metavar="DATE", help="The last day or time, which is included.")] = None,
    limit: Limit = 50,
) -> Outcome:
    """List the runs, newest first.

    A run must match every filter that is given.
    """
    if run_id is not None and not re.fullmatch("[0-9a-fA-F]{1,32}", run_id):
        raise BadInputError("invalid_request", "--id takes a run's id or the start of it, which has only 0-9 and a-f")
    filters = {
        "name": name,
        "id": run_id,
        "verdict": verdict,
        "gate": gate and gate_name(gate),
        "branch": branch and branch.removeprefix("refs/heads/"),
        "commit": None if commit is None else _commit_prefix(commit),
        "since": since,
        "until": until,
    }
    with open_api() as api:
        found = fetch_first(limit + 1, api.runs.page, **filters)
    views = found[:limit]
    more = len(found) > limit
    data = {"runs": [view.model_dump() for view in views], "more": more}
    if not views and any(filters.values()):
        return Outcome(data, ["No run matches these filters."])
    if not views:
        return Outcome(data, ["No runs yet. Next: evalledger run DIR, or evalledger import FILE"])
    with_commits = any(view.source for view in views)
    commit_headings = ("COMMIT", "BRANCH") if with_commits else ()
    headings = ("RUN", "STARTED (UTC)", "VERDICT", "PASSED", "STATUS", "COST", *commit_headings, "NAME")
    lines = table(headings, [_run_cells(view, with_commits) for view in views], STYLES)
    if more:
        lines.append("... and older ones; raise --limit to see them")
    return Outcome(data, [*lines, *next_step("show RUN")])
