"""Commands that decide a gate and act on its verdict: `gate`, `promote` and `check`."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from unicodedata import normalize

from typer import Argument, Option

from evalledger._backend.connection import (
    current_home,
    fetch_all,
    full_run_id,
    names_a_bundle,
    open_api,
    open_backend,
    open_runs,
    refuse_keys_without_bundle,
)
from evalledger._cli.command_set import CommandSet
from evalledger._cli.commands.runs import SHOWN_ROWS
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
from evalledger._cli.outcome import VERDICT_EXITS, Outcome
from evalledger._cli.release_output import bundle_check_outcome, ledger_check_outcome, promotion_outcome
from evalledger._cli.terminal import tell
from evalledger_schemas.errors import BadInputError

if TYPE_CHECKING:
    from evalledger_schemas.operations.public import Api

app = CommandSet()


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
    return promotion_outcome(release)


def _is_bundle(subject: str, has_keys: bool) -> bool:
    """Says whether what is to be checked is a bundle, and so not a suite's folder, a run or a digest."""
    from evalledger_host.recording.bundle import is_bundle
    from evalledger_host.recording.bundle_zip import ZIP_SUFFIX

    if not names_a_bundle(subject):
        return False
    return has_keys or subject.lower().endswith(ZIP_SUFFIX) or (os.path.exists(subject) and is_bundle(Path(subject)))  # noqa: PTH110


def _policy_digest(gate: str) -> str | None:
    """Returns the digest of the policy, if a --gate option gives its file."""
    from evalledger_host.workflows.definition_files import read_policy
    from evalledger_kernel.canonical import digest
    from evalledger_kernel.workflow import policy_bytes

    file = _policy_file(gate)
    return digest(policy_bytes(read_policy(file))) if file else None


def _check_in_ledger(subject: str | None, gate: str, rollback: bool, commit: str | None) -> Outcome:
    from evalledger._client.checking import check_folder
    from evalledger_host.workflows.checkouts import full_commit
    from evalledger_host.workflows.resolution import resolve_workflow

    subject_digest = subject.lower() if subject and re.fullmatch(r"(?i)sha256:[0-9a-f]{64}", subject) else None
    resolved = None
    if subject and not subject_digest and os.path.exists(subject):  # noqa: PTH110 - Path raises for a long name
        resolved = resolve_workflow(Path(subject), _policy_file(gate), current_home().private)
    if commit is not None:
        commit = full_commit(commit, resolved.source_root if resolved else Path())
    with open_api() as api:
        name = _checked_gate_name(api, gate)
        if resolved:
            release = check_folder(api, resolved, name, rollback, commit)
        else:
            run = None if subject is None or subject_digest else full_run_id(api, subject)
            policy = _policy_digest(gate)
            release = api.gates.check(
                name, subject=subject_digest, run=run, policy=policy, rollback=rollback, commit=commit
            )
    return ledger_check_outcome(release, commit)


@app.command("check")
def check(
    gate: Annotated[str, Option(metavar="NAME", help="The gate's name, or its policy file.")],
    subject: Annotated[
        str | None,
        Argument(
            metavar="SUBJECT",
            help="What you want to ship: its suite's folder, a run of it, that run's bundle, or its digest.",
        ),
    ] = None,
    commit: Annotated[
        str | None, Option(metavar="SHA", help="Accept only a run whose files were this commit's.")
    ] = None,
    rollback: Annotated[
        bool, Option("--rollback", help="Accept a version that was promoted earlier and has not been revoked.")
    ] = False,
    keys: Key = None,
    trust: Trust = None,
) -> Outcome:
    """Check whether a version of your agent may ship.

    Only exit code 0 means that it may. If --gate is a file, it must be the policy that decided the run. A bundle is
    verified first, and needs no ledger. Against a ledger, --commit needs no SUBJECT.
    """
    from evalledger_host.workflows.checkouts import full_commit

    if subject is None and commit is None:
        raise BadInputError("usage", "give what you want to ship: a folder, a run, a bundle, a digest or --commit SHA")
    if subject is None or not _is_bundle(subject, bool(keys or trust)):
        refuse_keys_without_bundle(subject or "a commit", keys, trust)
        return _check_in_ledger(subject, gate, rollback, commit)
    commit = None if commit is None else full_commit(commit)
    policy = _policy_digest(gate)
    with open_runs([subject], keys, trust) as opened:
        name = _checked_gate_name(opened.api, gate)
        release = opened.api.gates.check(name, run=opened.runs[0], policy=policy, rollback=rollback, commit=commit)
        return bundle_check_outcome(release, commit, opened)
