"""The `show` command, which shows one run. It decides no gate, so it exits 0 whatever the verdict."""

from dataclasses import replace
from shlex import quote

from evalledger._backend.connection import open_runs
from evalledger._cli.bundle_output import RunOrBundle, with_signers
from evalledger._cli.command_set import CommandSet
from evalledger._cli.options import Key, Limit, Trust, WithPassed
from evalledger._cli.outcome import Outcome

app = CommandSet()


@app.command("show")
def show_run(
    run: RunOrBundle = "latest",
    with_passed: WithPassed = False,
    limit: Limit = 50,
    keys: Key = None,
    trust: Trust = None,
) -> Outcome:
    """Show a run's verdict and the rows that did not pass.

    A bundle is verified first, as `verify` does, and needs no ledger.
    """
    from evalledger._backend import reports
    from evalledger._cli.run_output import report_data, report_lines

    with open_runs([run], keys, trust) as opened:
        view = opened.api.runs.get(opened.runs[0])
        report = reports.from_ledger(opened.api, view, limit, with_passed)
        explanation = reports.read_explanation(opened.api, view)
    lines = report_lines(replace(report, reference=quote(run) if opened.bundles else None), in_full=True)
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
    }
    if view.position is not None:
        identity["position"] = f"{view.position:,} in the team's log"
    lines += ["", *([(f"  {name:<9}{value}", "dim")] for name, value in identity.items())]
    return with_signers(Outcome(report_data(report, in_full=True) | {"explanation": explanation}, lines), opened)
