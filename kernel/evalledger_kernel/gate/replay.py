"""Follows one run's stream to its decision. The host, admission and the verifier all decide through this."""

from collections.abc import Callable, Iterable

from evalledger_kernel.errors import RefusedError
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.history import History, run_stream
from evalledger_kernel.events.work import PASSES, DecisionState
from evalledger_kernel.facts import RunFacts, learn
from evalledger_kernel.gate.decide import GRADED_METHOD, METHOD, decide
from evalledger_kernel.gate.evidence import Evidence
from evalledger_kernel.gate.graded import Graded
from evalledger_kernel.gate.tally import Tally
from evalledger_kernel.workflow import PinnedWorkflow, read_policy
from evalledger_schemas.events import (
    ArtifactCommitted,
    AttemptStarted,
    GateDecided,
    MeasurementsProjected,
    ResultAccepted,
    StreamHead,
    WorkflowValidated,
)
from evalledger_schemas.passes import PassPlanned


class Replay:
    """It follows a run's stream and one of its passes. With `later`, and its policy's bytes, it makes that decision."""

    def __init__(self, workflow: PinnedWorkflow, later: DecisionState | None = None, policy: bytes = b"") -> None:
        self._workflow, self._later = workflow, later
        self._policy = read_policy(policy, later.policy) if later else workflow.version.policy
        self._graded = Graded() if (later.pass_id if later else workflow.version.suite.grading) else None
        self._tally = Tally(self._policy, graded=self._graded is not None)
        self.results: list[str] = []
        self.facts: RunFacts | None = None
        self.head: StreamHead | None = None

    def of(self, *streams: Iterable[Event]) -> "Replay":
        for stream in streams:
            for event in stream:
                self.follow(event)
        return self

    def _follow_pass(self, event: Event) -> None:
        assert self.facts
        if isinstance(event.body, PassPlanned):
            if not self._later:
                self._workflow.check_plan(event.body)
            if event.body.rows != self.facts.rows:
                raise RefusedError("decision_mismatch", "the pass is not of all the run's rows")
        assert self._graded
        self._graded.follow(event)

    def follow(self, event: Event) -> None:
        """Takes the stream's next event, already known to be in order, and refuses a wrong decision."""
        if event.header.stream.startswith(PASSES):
            self._follow_pass(event)
            self.facts = learn(self.facts, event)
            return
        match event.body:
            case WorkflowValidated():
                self._workflow.check_opening(event.body)
            case AttemptStarted():
                self.results = []
            case ArtifactCommitted(kind="result", digest=result):
                self.results.append(result)
            case ResultAccepted(reader_version=reader_version) if self.facts and self.facts.opened.import_key:
                if self.facts.opened.import_key != self._workflow.import_key(reader_version, self.results):
                    raise RefusedError("wrong_workflow", "the import key is not that of the run's result files")
            case MeasurementsProjected(rows=rows):
                for row in rows:
                    self._tally.add(row)
            case GateDecided() if not self._later:
                self.check(event.body)
        self.facts = learn(self.facts, event)
        self.head = event.head

    def decision(self) -> GateDecided:
        assert self.facts
        assert self.head
        graded = self._graded
        gate = decide(self._policy, Evidence(self._policy, self.facts, self._tally, graded))
        return GateDecided(
            policy=self._later.policy if self._later else self._workflow.policy,
            method=GRADED_METHOD if graded else METHOD,
            inputs=[self.head, graded.head] if graded and graded.head else [self.head],
            verdict=gate.verdict,
            reasons=gate.reasons,
        )

    def check(self, recorded: GateDecided) -> None:
        if recorded.method not in (METHOD, GRADED_METHOD):
            raise RefusedError("unsupported_protocol", f"gate method {recorded.method} needs a newer evalledger")
        due = self.decision()
        if recorded.verdict != due.verdict:
            raise RefusedError(
                "decision_mismatch",
                f"gate.decided says {recorded.verdict}, but the recorded facts give {due.verdict}",
            )
        if differing := [name for name, value in due if value != getattr(recorded, name)]:
            raise RefusedError(
                "decision_mismatch", f"gate.decided has other {' and '.join(differing)} than its facts give"
            )


def check_decision(
    history: History,
    event: Event,
    workflow: PinnedWorkflow,
    policy_of: Callable[[str], bytes],
    events_of: Callable[[str], Iterable[Event]],
) -> None:
    """Of a `gate.decided` that `history` has just applied. `events_of` gives a stream as it stood before it."""
    assert event.header.run
    assert isinstance(event.body, GateDecided)
    later = history.state(event.header.stream, DecisionState)
    graded = later.pass_id if later else history.runs[event.header.run].selected
    read = [run_stream(event.header.run), *([PASSES + graded] if graded else [])]
    Replay(workflow, later, policy_of(later.policy) if later else b"").of(*map(events_of, read)).check(event.body)
