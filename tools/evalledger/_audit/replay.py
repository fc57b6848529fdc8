"""Replays a log up to its checkpoint. It checks, in this order:

1. that the checkpoint is of the log seen before, and no smaller;
2. for each entry, its index, its signature by a key in use at that index, its chain and its lifecycle;
3. for each decision, its verdict and its authority, recomputed, and for each promotion, that one of them allowed it;
4. at each size seen before, that the tree had the same root;
5. that the entries give the checkpoint's root, and that the log key in use at that size signed it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, count, islice, takewhile
from sqlite3 import Connection
from typing import Protocol

from evalledger._audit.replay_store import ReplayStore
from evalledger._verify.signatures import SignaturePrecheck, authenticated_groups
from evalledger._verify.trust import Trust
from evalledger_kernel.canonical import digest
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.keyring import KEYS_STREAM, Keyring
from evalledger_kernel.events.lifecycle import require_legal, run_stream
from evalledger_kernel.events.work import PASSES, PassState, WorkState
from evalledger_kernel.facts import apply_event, merge_measurements
from evalledger_kernel.governance import release
from evalledger_kernel.governance.authority import RecordedDecision, check_authority
from evalledger_kernel.governance.gates import GateState, gate_stream
from evalledger_kernel.history.team_history import History, streams_read_by
from evalledger_kernel.log.checkpoint import Checkpoint
from evalledger_kernel.log.merkle import Frontier, leaf_hash
from evalledger_kernel.replay import Replay, check_decision
from evalledger_kernel.workflow import PinnedWorkflow, read_policy
from evalledger_schemas.bundle import TrustFile
from evalledger_schemas.control import RunRequested
from evalledger_schemas.errors import BadInputError, RefusedError, VerificationError
from evalledger_schemas.events import GateDecided, WorkflowValidated
from evalledger_schemas.governance import BaselinePromoted, LabelRecorded
from evalledger_schemas.passes import PassPlanned

_MAX_OPEN_REPLAYS = 32
_RESET_HINT = "; if you know that it was restored from a backup, --reset accepts it"


class _ForkedError(VerificationError):
    """The log differs from one that was seen before. No single entry is to blame, so none is named."""


class Follower(Protocol):
    """Is shown each event that a replay has checked, and the replay's store at chosen positions."""

    @property
    def stops(self) -> list[tuple[int, Callable[[], None]]]:
        """Positions, each with what to call once the store holds exactly that many events."""

    def follow(self, position: int, event: Event, subtree_hashes: Sequence[bytes]) -> None:
        """Takes an event, with the hashes of the perfect subtrees that end with it."""


class LogReplay:
    """Replays a team's log from its first event, checking each one. It can go on when the log has grown."""

    def __init__(self, team: str, database: Connection, workflow_bytes: Callable[[str], bytes]) -> None:
        self.history = History(team, Keyring())
        self.store = ReplayStore(database, self.history)
        self.decisions = 0
        self.key_lines: list[str] = []
        self.tree = Frontier()
        self._open_replays: dict[str, Replay] = {}
        self._follower: Follower | None = None
        self._workflow_bytes = partial(self.store.definition, fetch=workflow_bytes)
        self._workflow = lru_cache(maxsize=8)(self._read_workflow)

    def _read_workflow(self, name: str) -> PinnedWorkflow:
        if digest(document := self._workflow_bytes(name)) != name:
            raise RefusedError("wrong_workflow", f"what is stored as workflow version {name} is not that version")
        return PinnedWorkflow.read(document)

    def _find_key(self, key: str) -> str | None:
        return self.history.keys.find(key)

    def _add_leaf(self, event: Event, earlier: Sequence[Trust]) -> None:
        """Adds the event to the Merkle tree, and checks the root against any earlier checkpoint of this size."""
        tree = self.tree
        subtree_hashes = tree.append(leaf_hash(event.line))
        if self._follower:
            self._follower.follow(tree.size, event, subtree_hashes)
        for known in earlier:
            if known.checkpoint and known.checkpoint.size == tree.size and known.checkpoint.root != tree.root:
                raise _ForkedError(
                    "log_forked", f"the first {tree.size:,} events are not those of {known.source}{_RESET_HINT}"
                )

    def _apply(self, events: Sequence[Event], earlier: Sequence[Trust]) -> None:
        """Checks a group of events against their chain and lifecycle, records them, and adds them to the tree."""
        self.store.load(streams_read_by(events[:1]))
        for event in events[:-1]:
            self.history.apply(event)
            self._add_leaf(event, earlier)
        self.history.apply(events[-1])
        self._record(events, self.tree.size + 1)
        self._add_leaf(events[-1], earlier)

    def _record(self, events: Sequence[Event], position: int) -> None:
        """Stores what later checks need of a group of events. `position` is that of the last, counted from 1."""
        event = merge_measurements(events)
        if event.header.stream == KEYS_STREAM:
            self.key_lines.append(event.line.decode())
        elif isinstance(event.body, LabelRecorded):
            self.store.lines.add(event)
        elif isinstance(event.body, BaselinePromoted):
            self._check_promotion(event.body)
        elif event.header.run:
            run = event.header.run
            self._check_run_event(event, position)
            self.store.add_events(events, position)
            if run not in self.store.facts:
                self.store.add_run(run, position)
            self.store.facts[run] = apply_event(self.store.facts.get(run), event, position)

    def _check_run_event(self, event: Event, position: int) -> None:
        """Checks a run's opening or grading plan against its workflow, or recomputes a decision's verdict."""
        assert event.header.workflow
        open_replay = self._advance_open_replay(event)
        match event.body:
            case (WorkflowValidated() as opening) | RunRequested(opening=opening):
                self._workflow(event.header.workflow).check_opening(opening)
            case PassPlanned():
                state = self.history.state(event.header.stream, WorkState)
                if not (state and state.requested):
                    self._workflow(event.header.workflow).check_plan(event.body)
            case GateDecided():
                if open_replay:
                    open_replay.check(event.body)
                else:
                    workflow = self._workflow(event.header.workflow)
                    check_decision(self.history, event, workflow, self._workflow_bytes, self.store.lines.events)
                self._record_authority(event, position)
                self.decisions += 1

    def _load_decision(self, event: Event, position: int) -> RecordedDecision:
        """Returns a `gate.decided` event's decision, with the run, policy, workflow and grading plan behind it."""
        body = event.body
        run = event.header.run or ""
        assert isinstance(body, GateDecided)
        self.store.load_more([run_stream(run), *(head.stream for head in body.inputs)])
        facts = self.store.facts[run]
        workflow = self._workflow(facts.workflow)
        is_own = body.policy == workflow.policy
        policy = workflow.version.policy if is_own else read_policy(self._workflow_bytes(body.policy), body.policy)
        decision = RecordedDecision(event.header.stream, position, body, facts, policy, workflow, None)
        grading_pass = self.history.state(PASSES + decision.passes.get(run, ""), PassState)
        return replace(decision, plan=grading_pass.plan if grading_pass else None)

    def _stream_length(self, stream: str) -> int:
        self.store.load_more([stream])
        head = self.history.heads.get(stream)
        return head.seq if head else 0

    def _record_authority(self, event: Event, position: int) -> None:
        """Works out whether a decision is authoritative, and stores the answer."""
        decision = self._load_decision(event, position)
        stream = gate_stream(decision.policy.name)
        self.store.load_more([stream])
        authority = check_authority(
            decision, self.history.state(stream, GateState), self._stream_length, self._workflow
        )
        self.store.add_authority(decision.facts.run, authority)

    def _check_promotion(self, body: BaselinePromoted) -> None:
        """Checks that the promoted run passed, by a decision that counts for its gate."""
        gate = self.history.state(gate_stream(body.gate), GateState)
        run = body.baseline.run
        assert gate
        counted = [
            one
            for one in self.store.authorities(run)
            if one.gate == body.gate and release.decision_counts(one, gate.governed)
        ]
        authority = next((one for one in counted if one.decision == body.decision), None)
        require_legal(authority is not None, "the promoted run has no such decision that counts")
        assert authority
        event = next(one for one in self.store.lines.events(body.decision) if isinstance(one.body, GateDecided))
        decision = self._load_decision(event, authority.position)
        require_legal(
            release.has_passed(decision, release.overlooked_in_promotion(gate, reset=True)),
            "the promoted run did not pass",
        )
        promoted = (body.baseline.suite, body.baseline.pass_id)
        require_legal(
            promoted == (decision.facts.opened.suite, decision.passes.get(run)), "this is not what was decided"
        )

    def _advance_open_replay(self, event: Event) -> Replay | None:
        """Feeds the event to its run's replay, and returns that replay if the event is the run's decision.

        Only runs that read nothing but their own stream are replayed as they go. It saves reading the stream twice.
        """
        stream = event.header.stream
        body = event.body
        if isinstance(body, WorkflowValidated):
            replay = Replay(self._workflow(event.header.workflow or ""), events_of=self.store.lines.events)
            if not (replay.reads_baseline_or_labels or replay.run_data.graded):
                self._open_replays[stream] = replay
            if len(self._open_replays) > _MAX_OPEN_REPLAYS:
                del self._open_replays[next(iter(self._open_replays))]
        if isinstance(body, GateDecided):
            return self._open_replays.pop(stream, None)
        if stream in self._open_replays:
            try:
                self._open_replays[stream].follow(event)
            except RefusedError:  # Admission refuses this only at the run's decision, which may never come.
                del self._open_replays[stream]
        return None

    def run(
        self,
        checkpoint: Checkpoint,
        entries: Iterator[tuple[int, bytes]],
        earlier: Sequence[Trust],
        follower: Follower | None = None,
    ) -> TrustFile:
        """Replays from where it last stopped up to `checkpoint`, and returns the trust file for the next audit."""
        for known in earlier:
            if known.keys.origin != checkpoint.origin:
                raise VerificationError(
                    "log_forked", f"this is {checkpoint.origin}, and {known.source} has {known.keys.origin}"
                )
            if known.checkpoint and known.checkpoint.size > checkpoint.size:
                raise VerificationError(
                    "log_rolled_back",
                    f"the log has {checkpoint.size:,} events, and had {known.checkpoint.size:,} in {known.source}: "
                    f"it was rolled back{_RESET_HINT}",
                )
        self._follower = follower
        stops = sorted(follower.stops, key=lambda stop: stop[0]) if follower else []
        for position, visit in stops:
            if 0 <= position <= checkpoint.size:
                self._replay_to(position, checkpoint, entries, earlier)
                visit()
        self._replay_to(checkpoint.size, checkpoint, entries, earlier)
        return self._check_checkpoint(checkpoint, earlier)

    def _replay_to(
        self, size: int, checkpoint: Checkpoint, entries: Iterator[tuple[int, bytes]], earlier: Sequence[Trust]
    ) -> None:
        """Replays entries until the tree has this size, and leaves every stream's state in the store."""
        tree = self.tree
        indices = count(tree.size)
        in_order = takewhile(lambda entry: entry[0] == next(indices), islice(entries, max(0, size - tree.size)))
        lines = (line for _, line in in_order)
        first = list(islice(lines, 1)) if tree.size == 0 else []  # The log's first event gives its first keys.
        for line in first:
            with self._at_next_entry():
                self.history.keys = Keyring.founded_by(line)
        with closing(SignaturePrecheck()) as signatures:
            for events in authenticated_groups(
                signatures.precheck(chain(first, lines), self._find_key), self._find_key
            ):
                with self._at_next_entry():
                    if isinstance(events, RefusedError):
                        raise events
                    self._apply(events, earlier)
        if tree.size < size:
            raise VerificationError(
                "log_truncated", f"entry {tree.size:,} is gone, of the {checkpoint.size:,} that the log signed for"
            )
        self.store.flush()

    @contextmanager
    def _at_next_entry(self) -> Iterator[None]:
        """Reports a refusal inside the block as a finding about the entry that is being replayed."""
        try:
            yield
        except _ForkedError:
            raise
        except RefusedError as error:
            message = f"entry {self.tree.size:,}: {error.message}"
            if error.code == "unsupported_protocol":
                raise BadInputError(error.code, message) from None
            raise VerificationError("log_rewritten", f"{message} ({error.code})") from None

    def _check_checkpoint(self, checkpoint: Checkpoint, earlier: Sequence[Trust]) -> TrustFile:
        """Checks the checkpoint's root and signature, and that the keys continue those known before."""
        keys = self.history.keys
        if self.tree.root != checkpoint.root:
            raise VerificationError("log_rewritten", "the entries are not those that the checkpoint was signed over")
        if not checkpoint.is_signed_by(keys.origin, keys.checkpoint_keys()[:1]):
            raise VerificationError("log_rewritten", "the checkpoint is not signed by the log's key")
        for known in earlier:
            if self.key_lines[: len(known.key_lines)] != list(known.key_lines):
                raise VerificationError("log_forked", f"the log's keys do not continue those of {known.source}")
        return TrustFile(format=2, team=self.history.team, keys=list(self.key_lines), checkpoint=checkpoint.note)
