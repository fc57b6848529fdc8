"""Carries out a host's operations for capturing calls, grading and deciding.

A host reads a run's content only for open work that it holds.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby

from evalledger_api.operations.handler import Handler, stored_definition
from evalledger_api.operations.ledger import ApiCaller, Ledger
from evalledger_api.operations.runs import with_answers
from evalledger_ingestion.content.quota import STORAGE_FULL
from evalledger_ingestion.control import evaluators, leases, settings
from evalledger_ingestion.control.runs import check_baseline, destroy_if_erased, state_of
from evalledger_ingestion.control.writer import ControlWriter
from evalledger_ingestion.evidence.store import OpenedDocument
from evalledger_ingestion.store import log
from evalledger_kernel.commands.runs import may_read_as_baseline, require_held
from evalledger_kernel.content import spans_owner
from evalledger_kernel.events.grading_settings import SETTINGS
from evalledger_kernel.events.lifecycle import RunState, run_stream
from evalledger_kernel.events.work import PASSES, DecisionState, PassState, WorkState, id_of
from evalledger_kernel.gate.calibration import calibration_passes
from evalledger_kernel.governance.gates import LABELS
from evalledger_kernel.grading.result_reuse import reusable_results
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_projections import executions, links, rows
from evalledger_schemas.api import Page
from evalledger_schemas.errors import LedgerError, RefusedError, UnavailableError
from evalledger_schemas.evaluators import MAX_STAGES, Evaluator, GradingPlan
from evalledger_schemas.events import StreamHead
from evalledger_schemas.evidence import AnswerLink
from evalledger_schemas.grading import EvidenceDocument, GradedRow, HostSettings, StreamState
from evalledger_schemas.operations.host import HostGradingApi
from evalledger_schemas.passes import ExecutionEnded, PassPlanned, Stage
from evalledger_schemas.policy import Policy

_ROWS_AT_ONCE = 100


def _evidence_document(found: OpenedDocument | LedgerError) -> EvidenceDocument:
    if isinstance(found, LedgerError):
        return EvidenceDocument(text=None, reason=found.message)
    spans = [source.text.decode() for source in found.sources] if isinstance(found.document, AnswerLink) else []
    return EvidenceDocument(text=found.text.decode(), spans=spans, reason=None)


@contextmanager
def abandoning_when_full(writer: ControlWriter, stream: str) -> Iterator[None]:
    """Closes a run or a grading pass that has outgrown even the reserve, so that nobody pays for it a second time."""
    try:
        yield
    except UnavailableError as error:
        if error.code == STORAGE_FULL:
            leases.abandon_if_open(writer, stream, STORAGE_FULL)
        raise


class GradingSession(Handler, HostGradingApi):
    """The grading operations of one host."""

    def __init__(self, ledger: Ledger, team: str, host: str) -> None:
        super().__init__(ApiCaller(ledger, ledger.writer(team), frozenset()))
        self._host = host

    def _require_held(self, stream: str) -> tuple[str, WorkState | None]:
        """Returns the stream's run, and its work unless it is the run's own stream. Raises unless this host holds it.

        A grading pass that the workflow pins is held for as long as its run is.
        """
        history = self._writer.history([stream])
        work = history.state(stream, WorkState)
        run = work.run if work else id_of(stream)
        if work and not work.requested:
            history = self._writer.history([run_stream(run)])
        holder = work if work and work.requested else history.runs.get(run)
        require_held(holder, stream, self._host)
        return run, work

    def settings(self) -> HostSettings:
        history = self._writer.history([SETTINGS])
        rules = settings.rules_of(self._writer, history.settings)
        return HostSettings(head=history.settings_head, settings=history.settings, rules=rules)

    def stages(self, plan: GradingPlan) -> list[Stage]:
        return evaluators.stages_of(self._writer, plan)

    def evaluator(self, stream: str, stage: int) -> Evaluator:
        _, plan = self._plan(stream)
        return evaluators.document_of(self._writer, plan.stages[stage].evaluator)

    def stream_state(self, stream: str) -> StreamState:
        history = self._writer.history([stream])
        state = history.state(stream, WorkState)
        if state or stream in history.heads:
            self._require_held(stream)
        return StreamState(head=history.heads.get(stream), state=state.model_dump_json() if state else None)

    def definition(self, stream: str, digest: str) -> bytes:
        _, work = self._require_held(stream)
        if not (work and work.requested) or digest not in (work.workflow, getattr(work, "policy", None)):
            raise RefusedError("wrong_workflow", f"{stream} does not name {digest}")
        return stored_definition(self._caller, digest)

    def stream_events(self, stream: str, other: str) -> Iterator[bytes]:
        run, work = self._require_held(stream)
        if other.startswith(PASSES):
            graded = self._state_of(other, PassState)
            of_run = graded.run if graded else run
        elif other.startswith((run_stream(""), LABELS)):
            of_run = id_of(other)
        else:
            of_run = None
        may_read = of_run is not None and (of_run == run or self._may_be_baseline(run, work, of_run))
        if not (may_read or self._is_calibration(run, work, other)):
            raise RefusedError("wrong_run", f"no decision of {stream} reads {other}")
        return (line + b"\n" for line in log.stream_lines(self._database, self._team, other))

    def _decision_terms(self, run: str, work: WorkState | None) -> tuple[RunState, Policy, str | None]:
        """Returns the run's state, the policy of the decision that is due, and the baseline that was asked for."""
        state = self._writer.history([run_stream(run)]).runs[run]
        if isinstance(work, DecisionState):
            return state, self._policy(work.policy), work.baseline
        workflow = PinnedWorkflow.read(stored_definition(self._caller, state.workflow))
        return state, workflow.version.policy, state.baseline

    def _may_be_baseline(self, run: str, work: WorkState | None, other: str) -> bool:
        state, policy, _ = self._decision_terms(run, work)
        return may_read_as_baseline(other, state, work, policy, self._gate_state, partial(state_of, self._writer))

    def _is_calibration(self, run: str, work: WorkState | None, other: str) -> bool:
        """Says whether the stream `other` is a grading pass that the due decision's policy names, or its labels."""
        if isinstance(work, PassState):
            return False
        named = self._states_of(PASSES, calibration_passes(self._decision_terms(run, work)[1]), PassState)
        return any(other in (PASSES + name, LABELS + state.run) for name, state in named)

    def inputs(self, stream: str, baseline: str | None = None) -> list[StreamHead]:
        run, work = self._require_held(stream)
        state, policy, asked = self._decision_terms(run, work)
        if state.opened is None:
            raise RefusedError("illegal_transition", f"run {run} has not been opened")
        check_baseline(self._writer, baseline, policy, run)
        return self._heads_for(run, state.opened.suite, policy, asked or baseline) + self._calibration_heads(policy)

    def _plan(self, stream: str) -> tuple[str, PassPlanned]:
        """Returns the run and the plan of a grading pass that this host holds."""
        run, work = self._require_held(stream)
        if not isinstance(work, PassState):
            raise RefusedError("wrong_run", f"{stream} is not a grading pass")
        return run, work.plan

    def _reusable_results(self, plan: PassPlanned, indices: Sequence[int]) -> dict[int, list[ExecutionEnded]]:
        """Returns, by row, the executions of earlier grading passes that this one need not repeat.

        One that was stopped may not have reached the results that it was itself to reuse, so its own source is searched
        too.
        """
        best: dict[int, list[ExecutionEnded]] = {}
        source = plan.carried_from
        while source and indices:
            earlier = self._state_of(PASSES + source, PassState)
            if earlier is None:
                break
            found = self._query(executions.of_pass, source, (indices[0], -1), MAX_STAGES * len(indices))
            for row, own in groupby(found, lambda one: one[0][0]):
                kept = reusable_results(earlier.plan, plan, [facts for _, facts in own])
                best[row] = max(best.get(row, []), kept, key=len)
            source = None if earlier.phase == "completed" else earlier.plan.carried_from
        return best

    def rows(self, stream: str, start: int) -> Page[GradedRow]:
        run, plan = self._plan(stream)
        indices = (plan.sample or range(plan.rows))[start : start + _ROWS_AT_ONCE]
        found = self._query(rows.by_index, run, indices)
        if len(found) < len(indices):  # A pinned grading pass may start before its rows are projected.
            self._catch_up()
            found = self._query(rows.by_index, run, indices)
        views = with_answers(self._caller, run, [found[index] for index in indices if index in found])
        covered = len(indices) if len(views) == len(found) else indices.index(views[-1].row.index) + 1
        carried = self._reusable_results(plan, indices)
        linked = {row: one.link for row, one in self._query(links.of_rows, run, indices).items()}
        items = [
            GradedRow(**dict(one), link=linked.get(one.row.index), carried=carried.get(one.row.index, []))
            for one in views
        ]
        return Page(items=items, next=str(start + covered))

    def store_evidence(self, stream: str, documents: Sequence[bytes]) -> list[str]:
        run, work = self._require_held(stream)
        with abandoning_when_full(self._writer, stream if work and work.requested else run_stream(run)):
            refused = self._evidence.store_documents(run, documents)
        destroy_if_erased(self._writer, run)
        return refused

    def store_spans(self, stream: str, spans: Sequence[bytes]) -> list[str]:
        run, _ = self._require_held(stream)
        refused = self._evidence.store_spans(run, spans)
        destroy_if_erased(self._writer, run)
        return refused

    def read_evidence(self, stream: str, digests: Sequence[str]) -> list[EvidenceDocument]:
        """Returns the documents. A host wrote them, so it checks that they name no other run's spans."""
        run, _ = self._plan(stream)
        opened = self._evidence.open(run, digests)
        sources = {
            span.digest for one in opened if isinstance(one, OpenedDocument) for span in one.document.dependencies
        }
        if sources and len(self._content.sizes(self._team, spans_owner(run), list(sources))) < len(sources):
            raise RefusedError("wrong_run", f"the evidence names a span that is not of run {run}")
        return list(map(_evidence_document, opened))
