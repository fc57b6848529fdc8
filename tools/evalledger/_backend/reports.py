"""A run as the command line shows it: its view, its policy, and some rows with their answers."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from heapq import nsmallest
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from evalledger._backend.connect import Api
from evalledger_host.recording.bundle import artifact_path
from evalledger_kernel.errors import BadInputError, LedgerError, NotAuthorisedError
from evalledger_kernel.events.envelope import read_admitted
from evalledger_kernel.facts import CLEAN, RunFacts, standing
from evalledger_kernel.paging import every
from evalledger_kernel.rows import explaining_log, with_answer
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.api import MAX_PAGE_ITEMS, RowView
from evalledger_schemas.bundle import EVENTS_FILE, WORKFLOW_FILE
from evalledger_schemas.events import MeasurementsProjected
from evalledger_schemas.grading import DecisionView, ExecutionView, PassView
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import ReportFormat, Standing
from evalledger_schemas.rows import Explanation, SavedAnswer
from evalledger_schemas.views import RunView


@dataclass(frozen=True)
class PassReport:
    """`answers` has those of the executions' rows that may be read."""

    view: PassView
    executions: list[ExecutionView]
    answers: dict[int, SavedAnswer]
    more: bool


def of_pass(api: Api, view: PassView, limit: int, with_passed: bool = False) -> PassReport:
    listed = every(api.passes.executions, view.pass_id, passed=with_passed, limit=min(limit + 1, MAX_PAGE_ITEMS))
    found = list(islice(listed, limit + 1))
    return PassReport(view, found[:limit], answers_of(api, view.run_id, found[:limit]), len(found) > limit)


def answers_of(api: Api, run: str, executions: list[ExecutionView]) -> dict[int, SavedAnswer]:
    with suppress(NotAuthorisedError):
        rows = (api.runs.answer(run, index) for index in {execution.row for execution in executions})
        return {one.row.index: one.answer for one in rows if one.answer}
    return {}


@dataclass(frozen=True)
class RunReport:
    """`policy` is None where the ledger's content cannot be read."""

    view: RunView
    policy: Policy | None
    rows: list[RowView]
    more: bool
    graded: PassReport | None = None
    decision: DecisionView | None = None
    standing: Standing | None = None


def from_ledger(
    api: Api, view: RunView, limit: int, with_passed: bool = False, decision: str | None = None
) -> RunReport:
    """`decision` is the one whose standing is shown, if not the run's own."""

    def first_rows(answers: bool) -> list[RowView]:
        size = min(limit + 1, MAX_PAGE_ITEMS)
        return list(
            islice(every(api.runs.rows, view.run_id, passed=with_passed, answers=answers, limit=size), limit + 1)
        )

    policy = None
    with suppress(LedgerError):
        policy = api.runs.workflow(view.workflow).policy
    try:
        rows = first_rows(answers=True)
    except NotAuthorisedError:
        withheld = "its label and answer need evaluation.content.read"
        rows = [RowView(row=shown.row, unavailable=withheld) for shown in first_rows(answers=False)]
    graded = of_pass(api, api.passes.get(view.selected_pass), limit, with_passed) if view.selected_pass else None
    later = api.decisions.get(view.decision) if view.decision else None
    standing = None
    with suppress(LedgerError):
        standing = api.gates.standing(view.run_id, decision=decision or view.run_id) if view.sealed else None
    return RunReport(view, policy, rows[:limit], len(rows) > limit, graded, later, standing)


def write(files: Mapping[ReportFormat, Path], make: Callable[[ReportFormat], bytes]) -> None:
    for kind, path in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(make(kind))
        except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
            raise BadInputError("unwritable_file", f"cannot write {path}: {error.strerror}") from None


def explanation(api: Api, view: RunView) -> str | None:
    """Why the last attempt did not succeed, as its host put it."""
    with suppress(LedgerError, ValidationError):
        if log := explaining_log(view, every(api.runs.artifacts, view.run_id)):
            return Explanation.model_validate_json(b"".join(api.runs.artifact(view.run_id, log))).explanation
    return None


def from_own_bundle(bundle: Path, facts: RunFacts, limit: int) -> RunReport:
    """Of a bundle that this command has just written."""
    with (bundle / EVENTS_FILE).open("rb") as lines:
        bodies = (read_admitted(line.rstrip(b"\n")).body for line in lines)
        rows = (row for body in bodies if isinstance(body, MeasurementsProjected) for row in body.rows)
        first = nsmallest(
            limit + 1, (row for row in rows if standing(row) < CLEAN), key=lambda row: (standing(row), row.index)
        )
    policy = PinnedWorkflow.read((bundle / WORKFLOW_FILE).read_bytes()).version.policy
    shown = [with_answer(row, [artifact_path(bundle, row.answer).read_bytes()]) for row in first[:limit]]
    return RunReport(facts.view(facts.total_cost), policy, shown, len(first) > limit)
