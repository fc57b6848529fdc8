"""A run as the command line shows it: its view, its policy, and some rows with their answers."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from heapq import nsmallest
from pathlib import Path
from typing import TYPE_CHECKING

from evalledger_host.recording.bundle import artifact_path
from evalledger_kernel.content import run_owner
from evalledger_kernel.errors import UnavailableError, VerificationError
from evalledger_kernel.events.envelope import read_admitted
from evalledger_kernel.facts import CLEAN, RunFacts, standing
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.bundle import EVENTS_FILE, WORKFLOW_FILE
from evalledger_schemas.events import MeasurementsProjected
from evalledger_schemas.policy import Policy
from evalledger_schemas.rows import Row, SavedAnswer
from evalledger_schemas.views import RunView

if TYPE_CHECKING:
    from evalledger._local.ledger import LocalLedger


@dataclass(frozen=True)
class ShownRow:
    """A row without its answer has the reason in `unavailable`."""

    row: Row
    answer: SavedAnswer | None
    unavailable: str | None = None


@dataclass(frozen=True)
class RunReport:
    """`policy` is None where this home cannot read the ledger's content."""

    view: RunView
    policy: Policy | None
    rows: list[ShownRow]
    more: bool


def _shown(row: Row, blocks: Iterable[bytes]) -> ShownRow:
    try:
        return ShownRow(row, SavedAnswer.model_validate(json.loads(b"".join(blocks))))
    except (UnavailableError, VerificationError) as error:
        return ShownRow(row, None, error.message)
    except (ValueError, RecursionError):
        return ShownRow(row, None, "its answer is not in a form that this evalledger can read")


def from_ledger(ledger: "LocalLedger", view: RunView, limit: int, with_passed: bool = False) -> RunReport:
    policy = None
    with suppress(UnavailableError, VerificationError):
        policy = ledger.workflow(view.workflow).version.policy
    found = ledger.rows(view.run_id, limit + 1, with_passed)
    rows = found[:limit]
    answers = ledger.content.read_many(ledger.team, run_owner(view.run_id), [row.answer for row in rows])
    return RunReport(view, policy, list(map(_shown, rows, answers)), len(found) > limit)


def from_own_bundle(bundle: Path, facts: RunFacts, limit: int) -> RunReport:
    """Of a bundle that this command has just written."""
    with (bundle / EVENTS_FILE).open("rb") as lines:
        bodies = (read_admitted(line.rstrip(b"\n")).body for line in lines)
        rows = (row for body in bodies if isinstance(body, MeasurementsProjected) for row in body.rows)
        first = nsmallest(
            limit + 1, (row for row in rows if standing(row) < CLEAN), key=lambda row: (standing(row), row.index)
        )
    policy = PinnedWorkflow.read((bundle / WORKFLOW_FILE).read_bytes()).version.policy
    shown = [_shown(row, [artifact_path(bundle, row.answer).read_bytes()]) for row in first[:limit]]
    return RunReport(facts.view(facts.cost), policy, shown, len(first) > limit)
