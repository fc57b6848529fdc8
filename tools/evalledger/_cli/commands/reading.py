"""`runs` and `show`: the read models. They decide no gate, so they exit 0 whatever the verdict."""

from itertools import islice

from evalledger._backend import reports
from evalledger._backend.connect import open_api
from evalledger._cli.outcome import Line, Outcome
from evalledger._cli.run_output import report_data, report_lines
from evalledger._cli.table import minute, table
from evalledger._cli.terminal import clip
from evalledger._cli.words import SHORT_ID, STYLES
from evalledger_kernel.gate.words import cost_words
from evalledger_kernel.paging import every
from evalledger_schemas.api import MAX_PAGE_ITEMS
from evalledger_schemas.views import RunView

_HEADINGS = ("RUN", "STARTED (UTC)", "VERDICT", "PASSED", "STATUS", "COST", "NAME")


def _cells(view: RunView) -> tuple[str, ...]:
    planned = "?" if view.counts.planned is None else view.counts.planned
    verdict = "-" if view.status in ("queued", "running") else view.gate.verdict
    return (
        view.run_id[:SHORT_ID],
        minute(view.started_at),
        "tainted" if view.tainted else verdict,
        f"{view.counts.passed}/{planned}",
        view.status,
        cost_words(view.cost),
        clip(view.name, 40),
    )


def runs(limit: int) -> Outcome:
    with open_api() as api:
        found = list(islice(every(api.runs.page, limit=min(limit + 1, MAX_PAGE_ITEMS)), limit + 1))
    views, more = found[:limit], len(found) > limit
    lines: list[Line] = ["No runs yet. Next: evalledger run DIR, or evalledger import FILE"]
    if views:
        lines = [
            *table(_HEADINGS, list(map(_cells, views)), STYLES),
            *(["... and older ones; raise --limit"] if more else []),
            "",
            "Next: evalledger show RUN",
        ]
    return Outcome({"runs": [view.model_dump() for view in views], "more": more}, lines)


def show(reference: str, limit: int, with_passed: bool) -> Outcome:
    with open_api() as api:
        report = reports.from_ledger(api, view := api.runs.get(reference), limit, with_passed)
        explanation = reports.explanation(api, view)
    identity = {"run": view.run_id, "started": view.started_at, "host": view.host or "none yet"}
    identity |= {"workflow": view.workflow, "suite": view.suite, "subject": view.subject or "not pinned"}
    identity |= {"policy": view.policy, "position": f"{view.position:,} in the log"}
    lines = [
        *report_lines(report, in_full=True),
        *(["", *(f"  | {line}" for line in explanation.splitlines())] if explanation else []),
        "",
        *([(f"  {name:<9}{value}", "dim")] for name, value in identity.items()),
    ]
    return Outcome(report_data(report, in_full=True) | {"explanation": explanation}, lines)
