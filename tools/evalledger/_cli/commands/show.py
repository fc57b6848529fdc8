"""The `show` command, which shows one run. It decides no gate, so it exits 0 whatever the verdict."""

from __future__ import annotations

from typing import TYPE_CHECKING

from evalledger._backend.connection import open_api
from evalledger._cli.command_set import CommandSet
from evalledger._cli.options import (
    Limit,
    Run,
    WithPassed,
)
from evalledger._cli.outcome import Outcome

if TYPE_CHECKING:
    pass

app = CommandSet()


@app.command("show")
def show_run(run: Run = "latest", with_passed: WithPassed = False, limit: Limit = 50) -> Outcome:
    """Show a run's verdict and the rows that did not pass."""
    from evalledger._backend import reports
    from evalledger._cli.run_output import report_data, report_lines

    with open_api() as api:
        view = api.runs.get(run)
        report = reports.from_ledger(api, view, limit, with_passed)
        explanation = reports.read_explanation(api, view)
    lines = report_lines(report, in_full=True)
    if explanation:
        lines += ["", *(f"  | {line}" for line in explanation.splitlines())]
    identity = {
        "run": view.run_id,
        "started": view.started_at,
        "host": view.host or "none yet",
        "workflow": view.workflow,
        "suite": view.suite,
        "subject": view.subject or "not identified separately from the suite",
        "policy": view.policy,
        "position": f"{view.position:,} in the team's log",
    }
    lines += ["", *([(f"  {name:<9}{value}", "dim")] for name, value in identity.items())]
    return Outcome(report_data(report, in_full=True) | {"explanation": explanation}, lines)
