"""Collects what the command line shows of a run or a grading pass, and writes report files."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from evalledger._backend.connection import fetch_first
from evalledger_host.recording.bundle_artifacts import read_answers
from evalledger_kernel.events.envelope import read_admitted
from evalledger_kernel.events.work import id_of
from evalledger_kernel.facts import CLEAN_RANK, RunFacts, row_rank
from evalledger_kernel.gate.faults import faults_first, names_cases
from evalledger_kernel.gate.quarantine import quarantined_cases
from evalledger_kernel.grading.views import current_decision_id, shown_pass
from evalledger_kernel.paging import all_items
from evalledger_kernel.rows import explanation_digest, row_with_answer, variant_labels
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.api import MAX_PAGE_ITEMS, RowView
from evalledger_schemas.bundle import EVENTS_FILE, WORKFLOW_FILE
from evalledger_schemas.errors import BadInputError, LedgerError, NotAuthorisedError
from evalledger_schemas.events import MeasurementsProjected
from evalledger_schemas.grading import DecisionView, ExecutionView, PassView
from evalledger_schemas.operations.public import Api
from evalledger_schemas.policy import Policy
from evalledger_schemas.quarantine import QuarantineNote
from evalledger_schemas.releases import Attestation, DecisionAuthority, ReportFormat
from evalledger_schemas.rows import Explanation, Row, SavedAnswer
from evalledger_schemas.views import GateView, RunView


@dataclass(frozen=True)
class PassReport:
    """A grading pass with its first executions, and whether there are `more`.

    `answers` has the answers of those executions by row, if the caller may read them.
    """

    view: PassView
    executions: list[ExecutionView]
    answers: dict[int, SavedAnswer]
    more: bool


def of_pass(api: Api, view: PassView, limit: int, with_passed: bool = False) -> PassReport:
    """Reads the first `limit` executions of a grading pass, by default leaving out those that passed."""
    found = fetch_first(limit + 1, api.passes.executions, view.pass_id, passed=with_passed)
    rows = {execution.row for execution in found[:limit]}
    return PassReport(view, found[:limit], answers_of(api, view.run_id, rows), len(found) > limit)


def answers_of(api: Api, run: str, rows: Iterable[int]) -> dict[int, SavedAnswer]:
    """Returns the answers in these rows of the run, by row, or none if the caller may not read them."""
    with suppress(NotAuthorisedError):
        found = (api.runs.answer(run, row) for row in rows)
        return {one.row.index: one.answer for one in found if one.answer}
    return {}


@dataclass(frozen=True)
class RunReport:
    """A run under one of its decisions, with its first rows, and whether there are `more`.

    `policy` and `variant_labels` are missing if the caller cannot read content.
    `graded` is the grading pass that the decision read or, if it read none, the selected one.
    `scorers` are those that were chosen to decide a row; with none, all do.
    `reference` is the path of the bundle that it was read from, if a command must name it by that.
    """

    view: RunView
    policy: Policy | None
    rows: list[RowView]
    more: bool
    variant_labels: Mapping[str, str]
    graded: PassReport | None = None
    decision: DecisionView | None = None
    authority: DecisionAuthority | None = None
    scorers: tuple[str, ...] = ()
    reference: str | None = None


def _with_decision(view: RunView, decision: DecisionView) -> RunView:
    """Returns the run with this decision's verdict, whatever has been decided since."""
    return view.model_copy(
        update={
            "gate": decision.gate,
            "policy": decision.policy,
            "baseline": decision.baseline,
            "decided_pass": decision.pass_id,
            "decision": None if decision.decision_id == view.run_id else decision.decision_id,
        }
    )


def labels_of_variants(api: Api, view: RunView) -> dict[str, str]:
    """Returns the label of each of the run's variants, or none if the caller may not read them."""
    try:
        return variant_labels(api.runs.answer, view)
    except NotAuthorisedError:
        return {}


def from_ledger(
    api: Api, view: RunView, limit: int, with_passed: bool = False, decision: DecisionView | None = None
) -> RunReport:
    """Reads a run's report from the ledger, under `decision` or, by default, its current verdict."""

    def first_rows(answers: bool) -> list[RowView]:
        if policy and names_cases(policy, view.gate) and not with_passed:
            listed = all_items(api.runs.rows, view.run_id, passed=False, limit=MAX_PAGE_ITEMS)
            first = faults_first(policy, view.gate, (shown.row for shown in listed), limit + 1)
            return [api.runs.answer(view.run_id, row.index) if answers else RowView(row=row) for row in first]
        return fetch_first(limit + 1, api.runs.rows, view.run_id, passed=with_passed, answers=answers)

    if decision:
        view = _with_decision(view, decision)
    policy = None
    authority = None
    scorers: tuple[str, ...] = ()
    with suppress(LedgerError):
        version = api.runs.workflow(view.workflow)
        scorers = version.suite.runner.scorer_names
        policy = None if view.decision else version.policy
    with suppress(LedgerError):
        policy = api.decisions.policy(view.decision) if view.decision else policy
    with suppress(LedgerError):
        authority = api.gates.standing(view.run_id, decision=current_decision_id(view)) if view.sealed else None
    try:
        rows = first_rows(answers=True)
    except NotAuthorisedError:
        withheld = "to see its label and answer, you need the permission evaluation.content.read"
        rows = [RowView(row=shown.row, unavailable=withheld) for shown in first_rows(answers=False)]
    pass_id = shown_pass(view)
    graded = of_pass(api, api.passes.get(pass_id), limit, with_passed) if pass_id else None
    later = api.decisions.get(view.decision) if view.decision else None
    labels = labels_of_variants(api, view)
    return RunReport(view, policy, rows[:limit], len(rows) > limit, labels, graded, later, authority, scorers)


def attested_quarantine(api: Api, attestation: Attestation) -> list[QuarantineNote]:
    """Returns the quarantined cases of an attested verdict, whose statement has only their places in the policy."""
    predicate = attestation.statement["predicate"]
    if "quarantine" not in predicate:
        return []
    gate = GateView.model_validate({name: predicate[name] for name in ("verdict", "reasons", "quarantine")})
    policy = None
    with suppress(NotAuthorisedError):
        policy = api.decisions.policy(id_of(predicate["decision"]))
    return quarantined_cases(gate, policy)


def write_report_files(files: Mapping[ReportFormat, Path], make: Callable[[ReportFormat], bytes]) -> None:
    """Writes each report file with the bytes that `make` returns for its format."""
    for kind, path in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(make(kind))
        except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
            raise BadInputError("unwritable_file", f"cannot write {path}: {error.strerror}") from None


def read_explanation(api: Api, view: RunView) -> str | None:
    """Returns the host's explanation of the last attempt's failure, or its advice on the rows, if one can be read."""
    with suppress(LedgerError, ValidationError):
        if log := explanation_digest(view, all_items(api.runs.artifacts, view.run_id)):
            return Explanation.model_validate_json(b"".join(api.runs.artifact(view.run_id, log))).explanation
    return None


def _bundle_rows(bundle: Path) -> Iterator[Row]:
    with (bundle / EVENTS_FILE).open("rb") as lines:
        bodies = (read_admitted(line.rstrip(b"\n")).body for line in lines)
        yield from (row for body in bodies if isinstance(body, MeasurementsProjected) for row in body.rows)


def from_own_bundle(bundle: Path, facts: RunFacts, limit: int) -> RunReport:
    """Reads a run's report from a bundle that this command has just written, and so need not verify."""

    def row_view(row: Row) -> RowView:
        return row_with_answer(row, [answers[row.answer]])

    view = facts.view(facts.total_cost)
    version = PinnedWorkflow.read((bundle / WORKFLOW_FILE).read_bytes()).version
    not_clean = (row for row in _bundle_rows(bundle) if row_rank(row) < CLEAN_RANK)
    first = faults_first(version.policy, view.gate, not_clean, limit + 1)
    variant_indexes = {one.row for one in view.variants} | {one.row for one in view.gate.reasons if one.row is not None}
    variant_rows = (
        {row.index: row for row in _bundle_rows(bundle) if row.index in variant_indexes} if variant_indexes else {}
    )
    answers = read_answers(bundle, {row.answer for row in (*first[:limit], *variant_rows.values())})
    labels = variant_labels(lambda run, index: row_view(variant_rows[index]), view)
    rows = [row_view(row) for row in first[:limit]]
    return RunReport(view, version.policy, rows, len(first) > limit, labels, scorers=version.suite.runner.scorer_names)
