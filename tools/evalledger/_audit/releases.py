"""Recomputes which decisions were authoritative, and checks that one of them allowed each promotion to baseline."""

from collections.abc import Callable
from dataclasses import replace

from evalledger._audit.replay_store import ReplayStore
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.lifecycle import require_legal, run_stream
from evalledger_kernel.events.work import PASSES, PassState
from evalledger_kernel.governance import authority, release
from evalledger_kernel.governance.gates import GateState, gate_stream
from evalledger_kernel.history.team_history import History
from evalledger_kernel.workflow import PinnedWorkflow, read_policy
from evalledger_schemas.events import GateDecided
from evalledger_schemas.governance import BaselinePromoted


class ReleaseReplay:
    """The part of a log's replay that follows decisions' authority and promotions."""

    def __init__(
        self,
        history: History,
        spool: ReplayStore,
        workflow: Callable[[str], PinnedWorkflow],
        definition: Callable[[str], bytes],
    ) -> None:
        self._history = history
        self._spool = spool
        self._workflow = workflow
        self._definition = definition

    def _load_decision(self, event: Event, position: int) -> authority.RecordedDecision:
        """Returns a `gate.decided` event's decision, with the run, policy, workflow and grading plan behind it."""
        body = event.body
        run = event.header.run or ""
        assert isinstance(body, GateDecided)
        self._spool.load_more([run_stream(run), *(head.stream for head in body.inputs)])
        facts = self._spool.facts[run]
        workflow = self._workflow(facts.workflow)
        is_own = body.policy == workflow.policy
        policy = workflow.version.policy if is_own else read_policy(self._definition(body.policy), body.policy)
        decision = authority.RecordedDecision(event.header.stream, position, body, facts, policy, workflow, None)
        grading_pass = self._history.state(PASSES + decision.passes.get(run, ""), PassState)
        return replace(decision, plan=grading_pass.plan if grading_pass else None)

    def _stream_length(self, stream: str) -> int:
        self._spool.load_more([stream])
        head = self._history.heads.get(stream)
        return head.seq if head else 0

    def record_decision(self, event: Event, position: int) -> None:
        """Works out whether a decision is authoritative, and stores the answer."""
        decision = self._load_decision(event, position)
        stream = gate_stream(decision.policy.name)
        self._spool.load_more([stream])
        standing = authority.check_authority(
            decision, self._history.state(stream, GateState), self._stream_length, self._workflow
        )
        self._spool.add_authority(decision.facts.run, standing)

    def check_promotion(self, body: BaselinePromoted) -> None:
        """Checks that the promoted run passed, by a decision that counts for its gate."""
        gate = self._history.state(gate_stream(body.gate), GateState)
        run = body.baseline.run
        assert gate
        counted = [
            one
            for one in self._spool.authorities(run)
            if one.gate == body.gate and release.decision_counts(one, gate.governed)
        ]
        standing = next((one for one in counted if one.decision == body.decision), None)
        require_legal(standing is not None, "the promoted run has no such decision that counts")
        assert standing
        event = next(one for one in self._spool.lines.events(body.decision) if isinstance(one.body, GateDecided))
        decision = self._load_decision(event, standing.position)
        require_legal(
            release.has_passed(decision, release.overlooked_in_promotion(gate, reset=True)),
            "the promoted run did not pass",
        )
        promoted = (body.baseline.suite, body.baseline.pass_id)
        require_legal(
            promoted == (decision.facts.opened.suite, decision.passes.get(run)), "this is not what was decided"
        )
