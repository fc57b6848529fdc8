"""What a host can ask in order to grade or decide. It reads a run's content only for open work that it holds."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from evalledger_api.operations.basis import heads_for
from evalledger_api.operations.ledger import Caller, Ledger
from evalledger_api.operations.log import workflow_document
from evalledger_api.operations.runs import with_answers
from evalledger_ingestion.control import evaluators, settings
from evalledger_ingestion.control.runs import check_baseline, keep_erased
from evalledger_ingestion.evidence.vault import Opened
from evalledger_ingestion.store import log
from evalledger_kernel.errors import LedgerError, RefusedError
from evalledger_kernel.events.history import run_stream
from evalledger_kernel.events.team import SETTINGS
from evalledger_kernel.events.work import PASSES, DecisionState, PassState, Work, id_of
from evalledger_kernel.governance.gates import LABELS
from evalledger_kernel.grading.carrying import carried_over
from evalledger_kernel.workflow import PinnedWorkflow, read_policy
from evalledger_projections import executions, links, rows
from evalledger_schemas.api import Page
from evalledger_schemas.evaluators import MAX_STAGES, Evaluator, GradingPlan
from evalledger_schemas.events import StreamHead
from evalledger_schemas.evidence import Link
from evalledger_schemas.grading import GradedRow, HostSettings, Withdrawn, WorkStanding
from evalledger_schemas.passes import ExecutionEnded, PassPlanned, Stage
from evalledger_schemas.rows import Row

_ROWS_AT_ONCE = 100


def _withdrawn(found: Opened | LedgerError) -> Withdrawn:
    if isinstance(found, LedgerError):
        return Withdrawn(text=None, reason=found.message)
    spans = [source.text.decode() for source in found.sources] if isinstance(found.document, Link) else []
    return Withdrawn(text=found.text.decode(), spans=spans, reason=None)


class GradingSession:
    def __init__(self, ledger: Ledger, team: str, host: str) -> None:
        self._ledger, self._team, self._host = ledger, team, host
        self._plane, self._vault = ledger.plane(team), ledger.vault(team)
        self._caller = Caller(ledger, self._plane, frozenset())

    def _held(self, stream: str) -> tuple[str, Work | None]:
        """The run, and the work unless `stream` is the run's own. A pinned pass is held for as long as its run is."""
        work = (history := self._plane.history([stream])).state(stream, Work)
        run = work.run if work else id_of(stream)
        if work and not work.requested:
            history = self._plane.history([run_stream(run)])
        holder = work if work and work.requested else history.runs.get(run)
        if holder is None or holder.host != self._host or holder.closed:
            raise RefusedError("wrong_host", f"{stream} is not open, or is not assigned to {self._host}")
        return run, work

    def settings(self) -> HostSettings:
        history = self._plane.history([SETTINGS])
        rules = settings.rules_of(self._plane, history.settings)
        return HostSettings(head=history.settings_head, settings=history.settings, rules=rules)

    def stages(self, plan: GradingPlan) -> list[Stage]:
        return evaluators.stages_of(self._plane, plan)

    def evaluator(self, stream: str, stage: int) -> Evaluator:
        return evaluators.document_of(self._plane, self._plan(stream)[1].stages[stage].evaluator)

    def standing(self, stream: str) -> WorkStanding:
        state = (history := self._plane.history([stream])).state(stream, Work)
        return WorkStanding(head=history.heads.get(stream), state=state.model_dump_json() if state else None)

    def definition(self, stream: str, name: str) -> bytes:
        """The work's workflow version, or its policy."""
        if (work := self._held(stream)[1]) is None or name not in (work.workflow, getattr(work, "policy", None)):
            raise RefusedError("wrong_workflow", f"{stream} does not name {name}")
        return workflow_document(self._caller, name)

    def record(self, stream: str, other: str) -> Iterator[bytes]:
        """The lines of a run, a pass or a run's labels. They hold no content."""
        self._held(stream)
        if not other.startswith((run_stream(""), PASSES, LABELS)):
            raise RefusedError("wrong_run", f"no decision reads {other}")
        return (line + b"\n" for line in log.stream_lines(self._ledger.database, self._team, other))

    def inputs(self, stream: str, baseline: str | None) -> list[StreamHead]:
        """For the decision that is due in `stream`. A baseline that a client asked for goes before the host's own."""
        run, work = self._held(stream)
        state = self._plane.history([run_stream(run)]).runs[run]
        workflow = PinnedWorkflow.read(workflow_document(self._caller, state.workflow))
        policy, asked = workflow.version.policy, state.baseline
        if isinstance(work, DecisionState):
            policy, asked = read_policy(workflow_document(self._caller, work.policy), work.policy), work.baseline
        check_baseline(self._plane, baseline, policy, run)
        return heads_for(self._caller, run, workflow.suite, policy, asked or baseline)

    def _plan(self, stream: str) -> tuple[str, PassPlanned]:
        run, work = self._held(stream)
        if not isinstance(work, PassState):
            raise RefusedError("wrong_run", f"{stream} is not a pass")
        return run, work.plan

    def _carried(self, plan: PassPlanned, indices: Sequence[int]) -> dict[int, list[ExecutionEnded]]:
        """A pass that was stopped may not have reached what it was itself to carry over."""
        best: dict[int, list[ExecutionEnded]] = {}
        source = plan.carried_from
        while (
            source and indices and (earlier := self._plane.history([PASSES + source]).state(PASSES + source, PassState))
        ):
            with self._ledger.database.reading() as sql:
                found = executions.of_pass(sql, self._team, source, (indices[0], -1), MAX_STAGES * len(indices))
            for row, own in groupby(found, lambda one: one[0][0]):
                kept = carried_over(earlier.plan, plan, [facts for _, facts in own])
                best[row] = max(best.get(row, []), kept, key=len)
            source = None if earlier.phase == "completed" else earlier.plan.carried_from
        return best

    def _rows(self, run: str, indices: Sequence[int]) -> dict[int, Row]:
        with self._ledger.database.reading() as sql:
            return rows.by_index(sql, self._team, run, indices)

    def rows(self, stream: str, start: int) -> Page[GradedRow]:
        """From that place in the pass on. `next` is the place after the last that it covers."""
        run, plan = self._plan(stream)
        indices = (plan.sample or range(plan.rows))[start : start + _ROWS_AT_ONCE]
        if len(found := self._rows(run, indices)) < len(indices):  # A pinned pass follows its rows at once.
            self._ledger.projector.reach(self._team)
            found = self._rows(run, indices)
        views = with_answers(self._caller, run, [found[index] for index in indices if index in found])
        covered = len(indices) if len(views) == len(found) else indices.index(views[-1].row.index) + 1
        carried = self._carried(plan, indices)
        with self._ledger.database.reading() as sql:
            linked = {row: one.link for row, one in links.of_rows(sql, self._team, run, indices).items()}
        items = [
            GradedRow(**dict(one), link=linked.get(one.row.index), carried=carried.get(one.row.index, []))
            for one in views
        ]
        return Page(items=items, next=str(start + covered))

    def keep(self, stream: str, documents: Sequence[bytes]) -> list[str]:
        gone = self._vault.keep(run := self._held(stream)[0], documents)
        keep_erased(self._plane, run)
        return gone

    def deliver(self, stream: str, spans: Sequence[bytes]) -> list[str]:
        gone = self._vault.deliver(run := self._held(stream)[0], spans)
        keep_erased(self._plane, run)
        return gone

    def withdraw(self, stream: str, names: Sequence[str]) -> list[Withdrawn]:
        return list(map(_withdrawn, self._vault.open(self._held(stream)[0], names)))
