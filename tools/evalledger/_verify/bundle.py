"""Verifies a bundle by reading its events once. For each event it checks, in this order:

1. its signature, by a trusted key;
2. its team, host, workflow, place in the chain and place in the lifecycle;
3. for the first, that `workflow.json` is the version that it names;
4. for a decision, the verdict and reasons, recomputed;
5. the digest of each artifact that it names;
6. for measurements, that the native result gives the same ones.

Both files are in the order of the log. Each control event of `context.jsonl` is applied as soon as the lifecycle lets
it be: one that hands work over names the head that it follows. Last, it checks that the run is sealed, that there is
no artifact or context beyond what the events account for, the proofs, and the order of the later decisions.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from evalledger._verify.context import BundleContext, ErrorLocation
from evalledger._verify.event_table import EventTable
from evalledger._verify.folder import ArtifactFile, BundleFolder
from evalledger._verify.native_results import NativeResultCheck
from evalledger._verify.proofs import LaterDecision, check_order, check_proofs
from evalledger._verify.signatures import SignaturePrecheck, authenticated_groups
from evalledger._verify.trust import Trust
from evalledger._verify.unpacking import bundle_folder
from evalledger_host.files import HashedFile
from evalledger_kernel.archive import archive_name
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import named_content
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.work import DecisionState, PassState, WorkState, id_of, signed_verdict
from evalledger_kernel.facts import RunFacts, apply_event, merge_measurements
from evalledger_kernel.grading.views import decision_view, own_decision_view, pass_view
from evalledger_kernel.history.team_history import History
from evalledger_kernel.replay import Replay, check_decision
from evalledger_kernel.workflow import PinnedWorkflow, read_policy
from evalledger_schemas.bundle import CONTEXT_FILE, EVENTS_FILE, MANIFEST_FILE, POLICIES_FOLDER, WORKFLOW_FILE, Manifest
from evalledger_schemas.control import ControlBody
from evalledger_schemas.errors import RefusedError, verification_error
from evalledger_schemas.events import (
    ArtifactCommitted,
    AttemptStarted,
    GateDecided,
    MeasurementsProjected,
    ResultAccepted,
    StreamHead,
)
from evalledger_schemas.grading import DecisionView, PassView
from evalledger_schemas.passes import DecisionRequested
from evalledger_schemas.policy import Policy

# The errors which mean only that a control event must wait for more of the run's events.
_TOO_EARLY_CODES = ("conflict", "illegal_transition", "wrong_run")


@dataclass(frozen=True)
class VerifiedBundle:
    """All that was learnt from a bundle that verified.

    `policy` is that of the latest decision. `unconfirmed_rows` says why the signed rows could not be confirmed against
    the native result, if they could not.
    """

    facts: RunFacts
    policy: Policy
    own_decision: DecisionView
    events: int
    checked: list[str]
    not_checked: list[str]
    log_size: int | None
    passes: list[PassView]
    decisions: list[DecisionView]
    unconfirmed_rows: RefusedError | None


class _Verifier:
    """The state of one verification. Give each group of events to `check`, and then call `finish`."""

    def __init__(
        self,
        folder: BundleFolder,
        trust: Trust,
        first: Event,
        context: BundleContext,
        resources: ExitStack,
        keeps_events: bool,
    ) -> None:
        self._folder = folder
        self._trust = trust
        self._run = first.header.run
        self.history = History(trust.team or first.header.team, trust.keys, checks_a_bundle=True)
        self._native_results = NativeResultCheck(resources)
        self._results: list[HashedFile | None] = []
        self._later_decisions: list[LaterDecision] = []
        self.events = 0
        document = folder.document(WORKFLOW_FILE)
        if digest(document) != first.header.workflow:
            raise RefusedError("wrong_workflow", f"{WORKFLOW_FILE} is not the version that the events name")
        self.workflow = PinnedWorkflow.read(document)
        self._replay = Replay(self.workflow, events_of=context.lines.events)
        self._latest_policy = self.workflow.version.policy
        self._own_decision: DecisionView | None = None
        self._pending_control = context.control_events
        self._last_events = context.last_events
        self._unread_streams = set(context.heads)
        is_decided_again = any(isinstance(event.body, DecisionRequested) for _, event in context.control_events)
        self.context = context
        self._lines = context.lines if is_decided_again or keeps_events else None

    def apply_control_events(self, is_last: bool = False) -> None:
        """Applies the waiting control events that the lifecycle now allows. If `is_last`, all of them must apply."""
        while self._pending_control:
            number, event = self._pending_control[0]
            try:
                with ErrorLocation(CONTEXT_FILE, number):
                    self.history.apply(event)
            except RefusedError as error:
                if is_last or error.code not in _TOO_EARLY_CODES:
                    raise
                return
            self._replay.run_data.facts = apply_event(self._replay.facts, event)
            self._pending_control.popleft()
            if self._lines:
                self._lines.add(event)

    def _policy(self, name: str) -> bytes:
        return self._folder.document(archive_name(POLICIES_FOLDER, name))

    def _replay_group(self, group: Sequence[Event]) -> None:
        """Adds the events to the run's facts, and recomputes the verdict if they end in a decision."""
        event = merge_measurements(group)
        if not (self._replay.facts and self._replay.facts.sealed):
            self._replay.follow(event)
            if isinstance(event.body, GateDecided) and self._replay.facts:
                self._own_decision = own_decision_view(self._replay.facts, event.body, signed_verdict(event.body))
        else:
            if self._lines and isinstance(event.body, GateDecided):
                replay = check_decision(self.history, event, self.workflow, self._policy, self._lines.events)
                self._latest_policy = replay.policy
            self._replay.run_data.facts = apply_event(self._replay.facts, event)
        if self._lines:
            self._lines.add(*group)

    def _apply_to_history(self, event: Event) -> None:
        """Checks that the event belongs to this run, and is the next in its chain and its lifecycle."""
        if event.header.run != self._run or isinstance(event.body, ControlBody):
            raise RefusedError("wrong_run", f"the event is of {event.header.stream}, not of the bundle's run")
        self.history.apply(event)
        if isinstance(event.body, GateDecided):
            later = self.history.state(event.header.stream, DecisionState)
            if later:
                decision = LaterDecision(event.header.stream, self.events + 1, event.hash, later.started_at)
                self._later_decisions.append(decision)

    def check(self, group: Sequence[Event]) -> None:
        """Checks a group of authenticated events, and the files that they name."""
        before = self.events
        applied = list[Event]()
        try:
            for event in group:
                self.apply_control_events()
                with ErrorLocation(EVENTS_FILE, before + len(applied) + 1):
                    self._apply_to_history(event)
                    if event is group[-1]:
                        self._replay_group(group)
                applied.append(event)
        finally:  # If an earlier event of the group has a bad file, that is the error to report.
            files = self._folder.artifacts([name for event in applied for name in named_content(event.body)])
            for number, event in enumerate(applied, before + 1):
                with ErrorLocation(EVENTS_FILE, number):
                    self._check_content(event, files)
        self.events += len(group)
        self._last_events[event.header.stream, event.header.signer] = event

    def _check_content(self, event: Event, files: Iterator[ArtifactFile | None]) -> None:
        """Checks an event against its artifacts, which it takes from `files`, and against the native result."""
        match event.body:
            case GateDecided(inputs=inputs):
                self._unread_streams.difference_update(head.stream for head in inputs)
            case AttemptStarted():
                self._results = []
            case ArtifactCommitted() as artifact:
                file = next(files)
                if file and file.size != artifact.size:
                    raise RefusedError("artifact_altered", f"{file.name} does not have the size that was signed")
                if artifact.kind == "result":
                    self._results.append(file.to_file() if file else None)
            case ResultAccepted():
                assert self._replay.facts
                self._native_results.start(self._replay.facts, self.workflow.version, self._results)
            case MeasurementsProjected(rows=rows):
                for row in rows:
                    self._native_results.compare(row, next(files))

    def finish(self) -> VerifiedBundle:
        """Makes the checks that need every event, and returns the result."""
        facts = self._replay.facts
        manifest = self._folder.manifest
        assert facts
        if not (facts.sealed and self._own_decision):
            raise RefusedError("not_sealed", f"{EVENTS_FILE} ends at line {self.events}, before workflow.completed")
        if (manifest.team, manifest.run, manifest.workflow) != (facts.team, facts.run, facts.workflow):
            raise RefusedError("manifest_mismatch", f"{MANIFEST_FILE} names another team, run or workflow")
        self.apply_control_events(is_last=True)
        if self._unread_streams:
            raise RefusedError("wrong_run", f"{CONTEXT_FILE} has {min(self._unread_streams)}, which no decision read")
        facts = self._replay.facts or facts
        self._folder.check_nothing_was_added()
        proofs = check_proofs(self._folder, self._trust, list(self._last_events.values()))
        check_order(self._later_decisions, proofs.indices)

        states = [
            (id_of(stream), state) for stream, state in self.history.states.items() if isinstance(state, WorkState)
        ]
        passes = [pass_view(name, state, facts, None) for name, state in states if isinstance(state, PassState)]
        states.sort(key=lambda named: named[1].started_at)  # Their order in the context is not signed either.
        decisions = [
            decision_view(name, state, facts, None) for name, state in states if isinstance(state, DecisionState)
        ]
        present, absent = self._folder.listing.counts()
        checked = [
            f"the signatures of {self.events:,} events, trusting {self._trust.source}",
            "their chain, their lifecycle and the seal",
            "the identity of the workflow, suite, subject and policy",
            f"the digests of {present:,} stored files, answers included",
            "the verdict and its reasons, recomputed",
        ]
        if passes or decisions:
            checked.append(f"the lifecycles of {len(passes):,} grading passes, and {len(decisions):,} later verdicts")
        checked += proofs.checked
        not_checked = proofs.not_checked
        if passes:
            not_checked.append(
                "the evidence and the permits of its grading passes, which stay in the ledger; `audit` checks permits"
            )
        if absent:
            not_checked.append(f"{absent:,} stored files that the manifest marks omitted or erased")
        unconfirmed = self._native_results.unconfirmed
        if unconfirmed or not facts.accepted:
            cause = unconfirmed.message if unconfirmed else "the run has no readable result"
            not_checked.append(f"the measurements against the native result: {cause}")
        else:
            checked.append(f"{facts.rows:,} rows against the native result, read again")
        for run, host in self.context.baseline_hosts.items():
            checked.append(f"the events of its baseline, run {run}, signed by host {host}")
        claimed = facts.started.host_scope if facts.started else "developer"
        if claimed != "developer" and self._trust.keys.hosts[facts.host or ""].scope is None:
            not_checked.append(f"the signer's claim to be a {claimed} host: --key does not say, --trust would")
        return VerifiedBundle(
            facts,
            self._latest_policy,
            self._own_decision,
            self.events,
            checked,
            not_checked,
            proofs.log_size,
            passes,
            decisions,
            unconfirmed,
        )


def _verify(folder: BundleFolder, trust: Trust, resources: ExitStack, keeps_events: bool) -> _Verifier:
    verifier: _Verifier | None = None
    context = BundleContext(folder, trust, resources)
    signatures = resources.enter_context(closing(SignaturePrecheck()))
    lines = signatures.precheck(folder.lines(EVENTS_FILE), trust.keys.find)
    for events in authenticated_groups(lines, trust.keys.find):
        with ErrorLocation(EVENTS_FILE, verifier.events + 1 if verifier else 1):
            if isinstance(events, RefusedError):
                raise events
            verifier = verifier or _Verifier(folder, trust, events[0], context, resources, keeps_events)
        verifier.check(events)
    signatures.close()
    if verifier is None:
        raise RefusedError("not_sealed", f"{EVENTS_FILE} is empty")
    return verifier


@contextmanager
def _as_verification_error() -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        raise verification_error(error) from None


def verify_bundle(path: Path, trust_in_team: Callable[[str], Trust], work: Path | None = None) -> VerifiedBundle:
    """Verifies a bundle, trusting the keys that `trust_in_team` gives for its team. Raises at the first fault.

    `work` is the folder in which to join any artifact that is in parts.
    """
    with _as_verification_error(), ExitStack() as resources:
        folder = resources.enter_context(closing(BundleFolder(resources.enter_context(bundle_folder(path)), work)))
        return _verify(folder, trust_in_team(folder.manifest.team), resources, keeps_events=False).finish()


@dataclass(frozen=True)
class OpenBundle:
    """A verified bundle that can still be read. `path` is as the user gave it, and `folder` has its files.

    Its events come from a private copy that was made as they were verified, and a file is hashed again when it is read.
    So what is read is what was verified, whatever has happened to the files since.
    """

    path: Path
    folder: Path
    manifest: Manifest
    verified: VerifiedBundle
    workflow: PinnedWorkflow
    history: History
    trust: Trust
    _files: BundleFolder
    _events: EventTable

    def streams(self) -> list[str]:
        """Lists the streams of the run, its grading passes and its later decisions, and those that they read."""
        return self._events.streams()

    def events(self, stream: str) -> Iterator[Event]:
        """Returns a stream's events in order, or none if the bundle lacks it."""
        return self._events.events(stream)

    def head(self, stream: str) -> StreamHead | None:
        last = self._events.last(stream)
        return last.head if last else None

    def artifact(self, name: str) -> bytes | None:
        """Returns the content with this digest, or None if it is omitted, erased or of another run."""
        with _as_verification_error():
            return self._files.content(name)

    def policy(self, name: str) -> Policy:
        """Returns the policy with this digest: the workflow's own, or that of a later decision."""
        if name == self.workflow.policy:
            return self.workflow.version.policy
        with _as_verification_error():
            return read_policy(self._files.by_digest(archive_name(POLICIES_FOLDER, name), name), name)


@contextmanager
def open_bundle(path: Path, trust_in_team: Callable[[str], Trust]) -> Iterator[OpenBundle]:
    """Verifies a bundle as `verify_bundle` does, and keeps it open for reading."""
    with ExitStack() as resources:
        with _as_verification_error():
            location = resources.enter_context(bundle_folder(path))
            folder = resources.enter_context(closing(BundleFolder(location)))
            trust = trust_in_team(folder.manifest.team)
            verifier = _verify(folder, trust, resources, keeps_events=True)
            verified = verifier.finish()
        yield OpenBundle(
            path,
            location,
            folder.manifest,
            verified,
            verifier.workflow,
            verifier.history,
            trust,
            folder,
            verifier.context.lines,
        )
