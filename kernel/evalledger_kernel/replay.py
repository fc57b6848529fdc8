"""Replays a run's events to make its decision, or to check a recorded one.

The host, admission and the verifier all decide through this module.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from evalledger_kernel.canonical import digest
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.lifecycle import run_stream
from evalledger_kernel.events.work import PASSES, DecisionState, baseline_in, id_of, passes_in, without_calibration
from evalledger_kernel.facts import RunFacts, no_verdict
from evalledger_kernel.gate import methods
from evalledger_kernel.gate.calibration import read_calibration
from evalledger_kernel.gate.graders import has_another_evaluator
from evalledger_kernel.gate.inputs import GateInput
from evalledger_kernel.gate.run_data import RunData
from evalledger_kernel.gate.verdict import INCOMPARABLE, decide
from evalledger_kernel.governance.gates import GATES, LABELS, GateState, approves_suite_change, gate_stream
from evalledger_kernel.history.team_history import History
from evalledger_kernel.workflow import PinnedWorkflow, policy_bytes, read_policy
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import (
    ArtifactCommitted,
    AttemptStarted,
    GateDecided,
    ResultAccepted,
    StreamHead,
    WorkflowValidated,
)
from evalledger_schemas.passes import PassPlanned
from evalledger_schemas.policy import Policy
from evalledger_schemas.views import GateView

EventsOf = Callable[[str], Iterable[Event]]


def streams_to_read(
    run: str,
    suite: str,
    policy: Policy,
    baseline: str | None,
    gate: GateState | None,
    closed_pass_of: Callable[[str], str | None],
) -> list[str]:
    """Lists the streams that a decision or a comparison reads, beside its own run and grading pass.

    They are in the order of reading: the run's labels, the baseline's streams, then the gate's. The baseline is the
    gate's own unless one is given. The gate's own is read with the grading pass that it was promoted with, and any
    other with its selected one.
    """
    promoted = gate.baseline if gate else None
    if not baseline and promoted and promoted.run != run and policy.reads_baseline:
        baseline = promoted.run
    streams = [LABELS + run] if policy.reads_labels else []
    if not baseline:
        return streams
    streams.append(run_stream(baseline))
    grading_pass = promoted.pass_id if promoted and promoted.run == baseline else closed_pass_of(baseline)
    if grading_pass:
        streams.append(PASSES + grading_pass)
    if policy.reads_labels:
        streams.append(LABELS + baseline)
    if approves_suite_change(gate, suite, baseline):
        streams.append(gate_stream(policy.name))
    return streams


def split_streams(streams: list[str], baseline: str) -> tuple[list[str], list[str], bool]:
    """Splits `streams_to_read` into the run's own, the baseline's, and whether their change of suite is approved."""
    start = streams.index(run_stream(baseline))
    of_baseline = [stream for stream in streams[start:] if not stream.startswith(GATES)]
    return streams[:start], of_baseline, streams[-1].startswith(GATES)


def _nothing(stream: str) -> Iterable[Event]:
    return ()


class Replay:
    """Reads a run's stream and one of its grading passes, and works out the decision that is due.

    By default that is the run's own decision. With `later`, and that decision's `policy` bytes, it is one that was
    requested after the run was sealed. `events_of` supplies any other stream that a recorded decision read.
    """

    def __init__(
        self,
        workflow: PinnedWorkflow,
        later: DecisionState | None = None,
        policy: bytes = b"",
        events_of: EventsOf = _nothing,
    ) -> None:
        self._workflow = workflow
        self._later = later
        self._events_of = events_of
        self.policy = read_policy(policy, later.policy) if later else workflow.version.policy
        self.reads_baseline_or_labels = self.policy.reads_baseline or self.policy.reads_labels
        is_graded = bool(later.pass_id if later else workflow.version.suite.grading)
        self.run_data = RunData(self.policy, is_graded, keeps=self.reads_baseline_or_labels)
        self._baseline: RunData | None = None
        self._approval: list[StreamHead] | None = None
        self._calibration: list[StreamHead] = []
        self.results: list[str] = []

    @property
    def facts(self) -> RunFacts | None:
        return self.run_data.facts

    @property
    def head(self) -> StreamHead | None:
        return self.run_data.head

    def of(self, *streams: Iterable[Event]) -> "Replay":
        """Follows each of these streams in turn, and returns this replay."""
        for stream in streams:
            for event in stream:
                self.follow(event)
        return self

    def follow(self, event: Event) -> None:
        """Takes the stream's next event, already known to be in order, and refuses a wrong decision."""
        match event.body:
            case PassPlanned() if not self._later:
                self._workflow.check_plan(event.body)
            case WorkflowValidated():
                self._workflow.check_opening(event.body)
            case AttemptStarted():
                self.results = []
            case ArtifactCommitted(kind="result", digest=result):
                self.results.append(result)
            case ResultAccepted(reader_version=reader_version) if self.facts and self.facts.opened.import_key:
                opened = self.facts.opened
                due = self._workflow.import_key(reader_version, self.results, opened.name, opened.source)
                if opened.import_key != due:
                    raise RefusedError("wrong_workflow", "the import key is not that of the run's result files")
            case GateDecided() if not self._later:
                self.check(event.body)
        self.run_data.follow(event)

    def read_other_inputs(self, heads: Sequence[StreamHead], events_of: EventsOf) -> None:
        """Reads a decision's other inputs, up to these heads.

        They are the run's labels; a baseline, with its own grading pass and labels; the gate, if it approves a change
        of suite; and last, the labels and the grading pass of each calibration. An input that the policy has no use for
        is left unread, so a decision that lists it is refused.
        """
        assert self.facts
        self._calibration = read_calibration(self.run_data, heads, events_of)
        heads = without_calibration(heads)
        reading = self.run_data
        own = {head.stream for head in self.run_data.heads}
        self._approval = []
        for number, head in enumerate(heads):
            if head.stream == run_stream(baseline_in(heads, self.facts.run) or "") and self.policy.reads_baseline:
                is_graded = any(later.stream.startswith(PASSES) for later in heads[number:])
                reading = self._baseline = RunData(self.policy, is_graded, keeps=True)
            elif head.stream.startswith(GATES):
                self._approval = [head] if self._baseline else []
                continue
            elif head.stream.startswith(LABELS):
                if not (self.policy.reads_labels and reading.facts and id_of(head.stream) == reading.facts.run):
                    continue
            elif head.stream in own or reading is self.run_data:
                continue
            for event in islice(events_of(head.stream), head.seq):
                reading.follow(event)
        if self._baseline and not (self._baseline.facts and self._baseline.facts.sealed):
            raise RefusedError("context_missing", "the decision's baseline is not here, or is not sealed")

    def _by_earlier_method(self, run: GateInput, gate: GateView) -> tuple[GateView, int]:
        """Returns the verdict, and the method, that a decision from before method 5 recorded.

        It named the lowest method that could read its inputs.
        """
        is_withheld = (
            run.method == methods.SAME_EVALUATOR_METHOD
            and gate.verdict == "pass"
            and run.baseline is not None
            and not run.is_suite_approved
            and any(has_another_evaluator(run, score) for score in self.policy.compared_scores)
        )
        if is_withheld:
            return no_verdict("grader_changed"), methods.SAME_EVALUATOR_METHOD
        if self.reads_baseline_or_labels:
            return gate, methods.COMPARING_METHOD
        return gate, methods.GRADED_METHOD if self.run_data.graded else methods.RUN_METHOD

    def decision(self, method: int = methods.CURRENT_METHOD, time: str | None = None) -> GateDecided:
        """Returns the decision that is due. Any method but the current one is for replaying a recorded decision.

        A quarantine holds only if it has not expired at `time`.
        """
        run = GateInput(self.run_data, self._baseline, bool(self._approval), method, time=time)
        gate = decide(self.policy, run)
        if method < methods.VARIANT_METHOD:
            gate, method = self._by_earlier_method(run, gate)
        of_baseline = self._baseline.heads if self._baseline else []
        return GateDecided(
            policy=self._later.policy if self._later else self._workflow.policy,
            method=method,
            inputs=[*self.run_data.heads, *of_baseline, *(self._approval or ()), *self._calibration],
            verdict=gate.verdict,
            reasons=gate.reasons,
            figures=gate.figures,
            quarantine=gate.quarantine,
        )

    def check(self, recorded: GateDecided) -> None:
        """Refuses a decision that its own method does not give."""
        if recorded.method > methods.CURRENT_METHOD:
            raise RefusedError("unsupported_protocol", f"gate method {recorded.method} needs a newer evalledger")
        if self._approval is None:
            self.read_other_inputs(recorded.inputs, self._events_of)
        due = self.decision(recorded.method, recorded.quarantine.at if recorded.quarantine else None)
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
    events_of: EventsOf,
) -> Replay:
    """Replays a `gate.decided` that `history` has just applied. `events_of` gives a stream as it stood before it."""
    assert event.header.run
    assert isinstance(event.body, GateDecided)
    later = history.state(event.header.stream, DecisionState)
    graded = later.pass_id if later else history.runs[event.header.run].selected
    read = [run_stream(event.header.run), *([PASSES + graded] if graded else [])]
    replay = Replay(workflow, later, policy_of(later.policy) if later else b"", events_of).of(*map(events_of, read))
    replay.check(event.body)
    return replay


def check_new_decision(recorded: GateDecided) -> None:
    """Refuses a decision that is being made now by an earlier method."""
    if recorded.method < methods.CURRENT_METHOD:
        raise RefusedError(
            "method_outdated",
            f"gate method {recorded.method} only replays old decisions; upgrade this host's evalledger",
        )


def is_overturned(recorded: GateDecided, replay: Callable[[], Replay]) -> bool:
    """Says whether an earlier method let a run pass where the current one does not.

    A first baseline is promoted from an inconclusive decision, so that must not hide a further reason either.
    """
    if recorded.method == methods.CURRENT_METHOD or any(one.code not in INCOMPARABLE for one in recorded.reasons):
        return False
    return bool({one.code for one in replay().decision().reasons} - {one.code for one in recorded.reasons})


def replay_inputs(
    recorded: GateDecided, run: RunFacts, workflow: PinnedWorkflow, policy: Policy, events_of: EventsOf
) -> Replay:
    """Returns a replay that has read exactly the inputs of an admitted decision."""
    pass_id = passes_in(recorded.inputs).get(run.run)
    document = policy_bytes(policy)
    state = DecisionState(
        run=run.run,
        workflow=run.workflow,
        started_at=run.started_at,
        requested=True,
        policy=digest(document),
        pass_id=pass_id,
        baseline=None,
    )
    own = recorded.inputs[: 2 if pass_id else 1]
    replay = Replay(workflow, state, document).of(*(islice(events_of(head.stream), head.seq) for head in own))
    replay.read_other_inputs(recorded.inputs, events_of)
    return replay


def check_published_decision(recorded: GateDecided, replay: Replay) -> None:
    """Refuses a passing decision, from a bundle of an earlier release, that the current method does not pass."""
    if is_overturned(recorded, lambda: replay):
        raise RefusedError(
            "method_outdated",
            f"gate method {recorded.method} let this run pass, and the current one does not; run or import it again",
        )
