"""`runs`, `show` and `rebuild`: the read models. They decide no gate, so they exit 0 whatever the verdict."""

from evalledger._cli.outcome import Line, Outcome
from evalledger._cli.run_output import SHORT_ID, STYLES, cost_words, report_data, report_lines
from evalledger._cli.terminal import clip
from evalledger._local import reports
from evalledger._local.home import Home
from evalledger._local.ledger import open_ledger
from evalledger_schemas.views import RunView

_HEADINGS = ("RUN", "STARTED (UTC)", "VERDICT", "PASSED", "STATUS", "COST", "NAME")


def _cells(view: RunView) -> tuple[str, ...]:
    planned = "?" if view.counts.planned is None else view.counts.planned
    started = view.started_at[:16].replace("T", " ")
    passed = f"{view.counts.passed}/{planned}"
    return (
        view.run_id[:SHORT_ID],
        started,
        "-" if view.status == "running" else view.gate.verdict,
        passed,
        view.status,
        cost_words(view.cost),
        clip(view.name, 40),
    )


def _table(views: list[RunView]) -> list[Line]:
    rows = [_HEADINGS, *map(_cells, views)]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return [
        [
            *((cell.ljust(width), STYLES.get(cell, "")) for cell, width in zip(row[:-1], widths, strict=False)),
            row[-1],
        ]
        for row in rows
    ]


def runs(limit: int) -> Outcome:
    with open_ledger(Home.from_environment()) as ledger:
        found = ledger.newest(limit + 1)
    views, more = found[:limit], len(found) > limit
    lines: list[Line] = ["No runs yet. Next: evalledger run DIR, or evalledger import FILE"]
    if views:
        lines = [
            *_table(views),
            *(["... and older ones; raise --limit"] if more else []),
            "",
            "Next: evalledger show RUN",
        ]
    return Outcome({"runs": [view.model_dump() for view in views], "more": more}, lines)


def show(reference: str, limit: int, with_passed: bool) -> Outcome:
    with open_ledger(Home.from_environment()) as ledger:
        report = reports.from_ledger(ledger, ledger.find(reference), limit, with_passed)
    view = report.view
    identity = {"run": view.run_id, "started": view.started_at, "host": view.host, "workflow": view.workflow}
    identity |= {"suite": view.suite, "subject": view.subject or "not pinned", "policy": view.policy}
    lines = [
        *report_lines(report, in_full=True),
        "",
        *([(f"  {name:<9}{value}", "dim")] for name, value in identity.items()),
    ]
    return Outcome(report_data(report, in_full=True), lines)


def rebuild() -> Outcome:
    with open_ledger(Home.from_environment()) as ledger:
        position = ledger.projector.rebuild()
    return Outcome({"position": position}, [f"Rebuilt the read models from {position:,} events."])
