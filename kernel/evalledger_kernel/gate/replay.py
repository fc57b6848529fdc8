"""Follows one run's stream to its decision. The host, admission and the verifier all decide through this."""

from evalledger_kernel.errors import RefusedError
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.facts import RunFacts, learn
from evalledger_kernel.gate.decide import METHOD, decide
from evalledger_kernel.gate.evidence import Evidence
from evalledger_kernel.gate.tally import Tally
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.events import (
    ArtifactCommitted,
    AttemptStarted,
    GateDecided,
    MeasurementsProjected,
    ResultAccepted,
    StreamHead,
    WorkflowValidated,
)


class Replay:
    def __init__(self, workflow: PinnedWorkflow) -> None:
        self._workflow = workflow
        self._tally = Tally(workflow.version.policy)
        self.results: list[str] = []
        self.facts: RunFacts | None = None
        self.head: StreamHead | None = None

    def follow(self, event: Event) -> None:
        """Takes the stream's next event, already known to be in order, and refuses a wrong decision."""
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
            case GateDecided():
                self._check(event.body)
        self.facts = learn(self.facts, event)
        self.head = event.head

    def decision(self) -> GateDecided:
        assert self.facts
        assert self.head
        policy = self._workflow.version.policy
        gate = decide(policy, Evidence(policy, self.facts, self._tally))
        return GateDecided(
            policy=self._workflow.policy,
            method=METHOD,
            inputs=[self.head],
            verdict=gate.verdict,
            reasons=gate.reasons,
        )

    def _check(self, recorded: GateDecided) -> None:
        if recorded.method != METHOD:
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
