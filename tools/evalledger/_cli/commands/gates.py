"""Commands that decide a gate and act on its verdict: `gate`, `promote` and `check`."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from unicodedata import normalize

from typer import Argument, Option

from evalledger._backend.connection import current_home, fetch_all, full_run_id, open_api, open_backend
from evalledger._cli.command_set import CommandSet
from evalledger._cli.commands.runs import SHOWN_ROWS
from evalledger._cli.formatting import INDENT, counted, labelled, short_id
from evalledger._cli.options import (
    BaselineOrBundle,
    Csv,
    Gate,
    GateName,
    Html,
    Junit,
    Key,
    Markdown,
    Run,
    Trust,
    report_files,
)
from evalledger._cli.outcome import VERDICT_EXITS, Exit, Outcome
from evalledger._cli.terminal import Line, clip, tell
from evalledger_schemas.errors import BadInputError

if TYPE_CHECKING:
    from evalledger_schemas.operations.public import Api
    from evalledger_schemas.releases import Release, Tries

app = CommandSet()

_SHOWN_DIFFERENCES = 20


def _policy_file(gate: str) -> Path | None:
    """Returns the file that a --gate option names, or None if it gives the gate's name."""
    return Path(gate) if re.search(r"\.(ya?ml|json)$", gate, re.IGNORECASE) else None


def gate_name(gate: str) -> str:
    """Returns the name of the gate that a --gate option gives, by name or as a policy file."""
    from evalledger_host.workflows.definition_files import read_policy

    file = _policy_file(gate)
    return read_policy(file).name if file else normalize("NFC", gate)


def _checked_gate_name(api: Api, gate: str) -> str:
    """Returns the gate's name, but refuses a file that names an ungoverned gate while the team has governed ones.

    Whoever can edit the file could otherwise escape governance by changing the name in it.
    """
    from evalledger_kernel.governance.gates import is_stray

    name = gate_name(gate)
    if _policy_file(gate) and is_stray(name, fetch_all(api.gates.page)):
        raise BadInputError(
            "gate_not_governed", f"{gate} does not name any of the team's governed gates; give the gate's name instead"
        )
    return name


@app.command("gate", with_config=True)
def decide(
    run: Run,
    gate: Gate = None,
    baseline: BaselineOrBundle = None,
    junit: Junit = None,
    markdown: Markdown = None,
    csv: Csv = None,
    html: Html = None,
    keys: Key = None,
    trust: Trust = None,
) -> Outcome:
    """Decide a finished run again, with its latest grades and labels.

    It uses the run's selected grading pass. Without --gate, it keeps the policy of the run's latest decision. The new
    verdict becomes the run's verdict.
    """
    from evalledger._backend import grading, reports
    from evalledger._backend.baselines import ledger_baseline
    from evalledger._cli.run_output import report_data, report_lines
    from evalledger_host.workflows.definition_files import read_policy
    from evalledger_schemas.grading import DecisionRequest

    policy = read_policy(gate) if gate else None
    with open_backend(writing=True) as backend:
        api = backend.api
        run = full_run_id(api, run)
        request = DecisionRequest(policy=policy, baseline=ledger_baseline(api, baseline, keys or [], trust, tell))
        decision = grading.wait_for_decision(backend, lambda api: api.decisions.request(run, request), tell)
        files = report_files(junit, markdown, csv, html)
        reports.write_report_files(files, lambda kind: api.reports.of_run(run, kind, decision=decision.decision_id))
        report = reports.from_ledger(api, api.runs.get(run), SHOWN_ROWS, decision=decision)
    data = report_data(report) | {"decisionId": decision.decision_id}
    return Outcome(data, report_lines(report), VERDICT_EXITS[decision.gate.verdict])


def _tries_words(tries: Tries) -> str:
    runs = counted(tries.runs, "run")
    return f"{runs} and {counted(tries.passes, 'regrade')}" if tries.passes else runs


def _release_exit(release: Release) -> Exit:
    if release.allowed:
        return Exit.DONE
    if release.refusal == "not_passed" and release.verdict and release.verdict.verdict == "fail":
        return Exit.GATE_FAILED
    return Exit.GATE_INCONCLUSIVE


def _release_outcome(release: Release, if_allowed: str, if_refused: str) -> Outcome:
    headline = (if_allowed, "bold green") if release.allowed else (if_refused, "bold red")
    lines: list[Line] = [[headline, f"  {release.message}"]]
    for difference in release.differences[:_SHOWN_DIFFERENCES]:
        lines.append(labelled("differs", "yellow", f"  {clip(difference, 200)}"))
    if len(release.differences) > _SHOWN_DIFFERENCES:
        lines.append(f"{INDENT}... and {len(release.differences) - _SHOWN_DIFFERENCES:,} more; --json lists them")
    governance = "governed" if release.governed else "not governed, so any decision under this name counts"
    facts = {
        "gate": f"{release.gate} ({governance})",
        "subject": release.subject or "not identified separately from the suite",
        "suite": release.suite,
        "policy": release.policy,
        "run": release.run_id and short_id(release.run_id),
        "tries": f"{_tries_words(release.subject_tries)} of this subject; "
        f"{_tries_words(release.gate_tries)} of this suite since the last promotion",
    }
    lines += ["", *(f"  {name:<9}{value}" for name, value in facts.items() if value)]
    return Outcome(release.model_dump(), lines, _release_exit(release))


@app.command("promote")
def promote(
    run: Run,
    gate: GateName = None,
    reset: Annotated[
        bool, Option("--reset", help="Promote it even though it cannot be compared with the old baseline.")
    ] = False,
) -> Outcome:
    """Make a passing run the baseline for later runs."""
    with open_api(writing=True) as api:
        promotion = {"gate": gate and _checked_gate_name(api, gate), "reset": reset}
        release = api.gates.promote(full_run_id(api, run), promotion)
    return _release_outcome(release, "PROMOTED", "NOT PROMOTED")


@app.command("check")
def check(
    subject: Annotated[
        str, Argument(metavar="SUBJECT", help="What you want to ship: its suite's folder, a run of it, or its digest.")
    ],
    gate: Annotated[str, Option(metavar="NAME", help="The gate's name, or its policy file.")],
    rollback: Annotated[
        bool, Option("--rollback", help="Accept a version that was promoted earlier and has not been revoked.")
    ] = False,
) -> Outcome:
    """Check whether a version of your agent may ship.

    Only exit code 0 means that it may. If --gate is a file, it must be the policy that decided the run.
    """
    from evalledger._client.checking import check_folder
    from evalledger_host.workflows.definition_files import read_policy
    from evalledger_host.workflows.resolution import resolve_workflow
    from evalledger_kernel.canonical import digest
    from evalledger_kernel.workflow import policy_bytes

    subject_digest = subject.lower() if re.fullmatch(r"sha256:[0-9a-f]{64}", subject, re.IGNORECASE) else None
    policy_file = _policy_file(gate)
    resolved = None
    if not subject_digest and os.path.exists(subject):  # noqa: PTH110 - Path raises for a name that is too long
        resolved = resolve_workflow(Path(subject), policy_file, current_home().private)
    with open_api() as api:
        name = _checked_gate_name(api, gate)
        if resolved:
            release = check_folder(api, resolved, name, rollback)
        else:
            policy = digest(policy_bytes(read_policy(policy_file))) if policy_file else None
            run = None if subject_digest else full_run_id(api, subject)
            release = api.gates.check(name, subject=subject_digest, run=run, policy=policy, rollback=rollback)
    return _release_outcome(release, "MAY SHIP", "MAY NOT SHIP")
