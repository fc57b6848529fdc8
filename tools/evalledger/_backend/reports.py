"""A run as the command line shows it: its view, its policy, and some rows with their answers."""

from contextlib import suppress
from dataclasses import dataclass
from heapq import nsmallest
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from evalledger._backend.connect import Api
from evalledger._client.asking import every
from evalledger_host.recording.bundle import artifact_path
from evalledger_kernel.errors import LedgerError, NotAuthorisedError
from evalledger_kernel.events.envelope import read_admitted
from evalledger_kernel.facts import CLEAN, RunFacts, standing
from evalledger_kernel.rows import with_answer
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.api import MAX_PAGE_ITEMS, RowView
from evalledger_schemas.bundle import EVENTS_FILE, WORKFLOW_FILE
from evalledger_schemas.events import MeasurementsProjected
from evalledger_schemas.policy import Policy
from evalledger_schemas.rows import Explanation
from evalledger_schemas.views import RunView

_EXPLANATION_BYTES = 1 << 20


@dataclass(frozen=True)
class RunReport:
    """`policy` is None where the ledger's content cannot be read."""

    view: RunView
    policy: Policy | None
    rows: list[RowView]
    more: bool


def from_ledger(api: Api, view: RunView, limit: int, with_passed: bool = False) -> RunReport:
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
    return RunReport(view, policy, rows[:limit], len(rows) > limit)


def explanation(api: Api, view: RunView) -> str | None:
    """Why the last attempt did not succeed, as its host put it."""
    if view.status == "succeeded" or not view.attempts:
        return None
    with suppress(LedgerError, ValidationError):
        logs = [found for found in every(api.runs.artifacts, view.run_id) if found.kind == "log"]
        if logs and logs[-1].attempt == view.attempts and logs[-1].size <= _EXPLANATION_BYTES:
            return Explanation.model_validate_json(
                b"".join(api.runs.artifact(view.run_id, logs[-1].digest))
            ).explanation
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
    return RunReport(facts.view(facts.cost), policy, shown, len(first) > limit)
