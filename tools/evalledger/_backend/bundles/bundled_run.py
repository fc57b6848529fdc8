"""Reads one run from a verified bundle: the bundle's own run, or a baseline that its context holds."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import chain

from evalledger._backend.bundles.tables import ExecutionTable, RowTable
from evalledger._verify.bundle import OpenBundle
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.lifecycle import control_stream, run_stream
from evalledger_kernel.events.work import DECISIONS, PASSES, PassState, WorkState, passes_in
from evalledger_kernel.facts import RunFacts, apply_event, row_rank
from evalledger_kernel.gate.run_data import RunData
from evalledger_kernel.governance.authority import RecordedDecision
from evalledger_kernel.governance.gates import LABELS
from evalledger_kernel.rows import row_with_answer
from evalledger_schemas.api import RowView
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.events import ArtifactCommitted, GateDecided
from evalledger_schemas.grading import DecisionView
from evalledger_schemas.policy import Policy
from evalledger_schemas.rows import Row
from evalledger_schemas.views import RunView


class BundledRun:
    """A run whose events a bundle holds. As it stands, it is a baseline, which comes with no content.

    `compared_pass` is the grading pass that a comparison reads.
    """

    def __init__(self, bundle: OpenBundle, run: str, compared_pass: str | None, resources: ExitStack) -> None:
        self.bundle = bundle
        self.run = run
        self.compared_pass = compared_pass
        self._resources = resources
        self._row_tables: dict[str | None, RowTable] = {}
        self._execution_tables: dict[str, ExecutionTable] = {}

    def _new_database(self) -> sqlite3.Connection:
        return self._resources.enter_context(closing(sqlite3.connect("")))

    def _events(self) -> Iterator[Event]:
        """Yields the events of the run, and then those of the grading pass that a comparison reads."""
        yield from self.bundle.events(run_stream(self.run))
        if self.compared_pass:
            yield from self.bundle.events(PASSES + self.compared_pass)

    @cached_property
    def _summary(self) -> tuple[RunFacts, list[str]]:
        """The run's facts and its signers, which one reading of its events finds."""
        facts = None
        signers = set()
        for event in self._events():
            facts = apply_event(facts, event)
            signers.add(event.header.signer)
        assert facts
        return facts, sorted(signers)

    @property
    def facts(self) -> RunFacts:
        return self._summary[0]

    @property
    def signers(self) -> list[str]:
        """The ids of the host keys that signed the run and its grading."""
        return self._summary[1]

    @cached_property
    def view(self) -> RunView:
        return self.facts.view(self.facts.total_cost)

    def data(self, policy: Policy) -> RunData:
        """Reads what a decision under this policy would."""
        data = RunData(policy, self.compared_pass is not None, keeps=True)
        for event in chain(self._events(), self.bundle.events(LABELS + self.run) if policy.reads_labels else ()):
            data.follow(event)
        return data

    def rows(self, graded_by: str | None = None) -> RowTable:
        """Returns the run's rows, in an order that counts the scores of the grading pass `graded_by`."""
        if graded_by not in self._row_tables:
            rank_of = self.executions(graded_by).rank_of if graded_by else row_rank
            events = self.bundle.events(run_stream(self.run))
            self._row_tables[graded_by] = RowTable(self._new_database(), events, rank_of)
        return self._row_tables[graded_by]

    def grading_pass(self, pass_id: str) -> PassState:
        state = self.bundle.history.state(PASSES + pass_id, PassState)
        if state is None or state.run != self.run:
            raise BadInputError("pass_not_found", f"the bundle has no grading pass {pass_id} of run {self.run}")
        return state

    def executions(self, pass_id: str) -> ExecutionTable:
        if pass_id not in self._execution_tables:
            stream = PASSES + pass_id
            # Costs are adjusted only after the grading pass has ended.
            events = chain(self.bundle.events(stream), self.bundle.events(control_stream(stream)))
            stages = self.grading_pass(pass_id).plan.stages
            self._execution_tables[pass_id] = ExecutionTable(self._new_database(), stages, events)
        return self._execution_tables[pass_id]

    def with_answer(self, row: Row) -> RowView:
        return RowView(row=row, unavailable="its label and answer are only in its own run's bundle")


class OwnRun(BundledRun):
    """The run that a bundle is of, with its content and its decisions."""

    def __init__(self, bundle: OpenBundle, resources: ExitStack) -> None:
        facts = bundle.verified.facts
        selected = bundle.history.state(PASSES + (facts.selected_pass or ""), PassState)
        super().__init__(bundle, facts.run, facts.selected_pass if selected and selected.closed else None, resources)

    @property
    def facts(self) -> RunFacts:
        return self.bundle.verified.facts

    @property
    def signers(self) -> list[str]:
        """The ids of the host keys that signed the run, its grading passes and its later decisions."""
        later = (state.host for state in self.bundle.history.states.values() if isinstance(state, WorkState))
        return [host for host in dict.fromkeys([self.facts.host, *later]) if host]

    @property
    def decision_views(self) -> list[DecisionView]:
        return [self.bundle.verified.own_decision, *self.bundle.verified.decisions]

    @cached_property
    def decisions(self) -> list[RecordedDecision]:
        """The decisions that were made, newest first. A bundle has their order, which stands for their positions."""
        # A later decision's stream is opened by the event that makes it, and the verifier checked their order.
        streams = (stream for stream in self.bundle.streams() if stream.startswith(DECISIONS))
        later = [event for stream in streams for event in self.bundle.events(stream)]
        made = [(run_stream(self.run), self._own_events[1])]
        made += [(event.header.stream, event.body) for event in later if isinstance(event.body, GateDecided)]
        return [self._recorded(stream, number, body) for number, (stream, body) in enumerate(made, 1)][::-1]

    def _recorded(self, stream: str, position: int, body: GateDecided) -> RecordedDecision:
        pass_id = passes_in(body.inputs).get(self.run)
        plan = self.grading_pass(pass_id).plan if pass_id else None
        policy = self.bundle.policy(body.policy)
        return RecordedDecision(stream, position, body, self.facts, policy, self.bundle.workflow, plan)

    def baseline(self, run: str) -> BundledRun:
        """Returns a baseline from the bundle's context, as the newest decision that was against it read it."""
        decided = next(one for one in self.decisions if one.baseline == run)
        return BundledRun(self.bundle, run, decided.passes.get(run), self._resources)

    @cached_property
    def _own_events(self) -> tuple[list[ArtifactCommitted], GateDecided]:
        """The run's artifacts and its own decision, which one reading of its stream finds."""
        bodies = (event.body for event in self.bundle.events(run_stream(self.run)))
        found = [body for body in bodies if isinstance(body, ArtifactCommitted | GateDecided)]
        (decision,) = (body for body in found if isinstance(body, GateDecided))
        return [body for body in found if isinstance(body, ArtifactCommitted)], decision

    @property
    def artifacts(self) -> list[ArtifactCommitted]:
        return self._own_events[0]

    def artifact(self, digest: str) -> Iterator[bytes]:
        content = self.bundle.artifact(digest)
        if content is None:
            raise BadInputError("content_erased", "this content of the run was erased, or left out of its bundle")
        return iter([content])

    def with_answer(self, row: Row) -> RowView:
        content = self.bundle.artifact(row.answer)
        if content is None:
            return RowView(row=row, unavailable="its label and answer were erased, or left out of the bundle")
        return row_with_answer(row, [content])
