"""Replays a log up to its checkpoint. It checks, in this order:

1. that the checkpoint is of the log seen before, and no smaller;
2. for each entry, its index, its signature by a key in use at that index, its chain and its lifecycle;
3. for each decision, its verdict and its standing, recomputed, and for each promotion, that one of them allowed it;
4. at each size seen before, that the tree had the same root;
5. that the entries give the checkpoint's root, and that the log key in use at that size signed it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, count, islice, takewhile
from sqlite3 import Connection

from evalledger._audit.releases import Releases
from evalledger._audit.spool import Spool
from evalledger._verify.signatures import Signatures, stretches
from evalledger_kernel.canonical import digest
from evalledger_kernel.errors import BadInputError, RefusedError, VerificationError
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.history import History, streams_read_by
from evalledger_kernel.events.keyring import KEYS_STREAM, Keyring
from evalledger_kernel.events.work import Work
from evalledger_kernel.facts import as_one, learn
from evalledger_kernel.gate.replay import Replay, check_decision
from evalledger_kernel.log.checkpoint import Checkpoint
from evalledger_kernel.log.merkle import Frontier, leaf_hash
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.bundle import TrustFile
from evalledger_schemas.control import RunRequested
from evalledger_schemas.events import GateDecided, WorkflowValidated
from evalledger_schemas.governance import BaselinePromoted, LabelRecorded
from evalledger_schemas.passes import PassPlanned

_RUNS_FOLLOWED = 32
_IF_ANNOUNCED = "; if that is from a restore that you were told of, --reset accepts it"


class _ForkedError(VerificationError):
    """It is of no one entry."""


@dataclass(frozen=True)
class Seen:
    """What was known of the log before, and where that is kept."""

    source: str
    origin: str | None
    keys: Sequence[str]
    checkpoint: Checkpoint | None


class LogReplay:
    def __init__(
        self, team: str, database: Connection, workflow_bytes: Callable[[str], bytes], is_compared: bool
    ) -> None:
        self.history = History(team, Keyring())
        self.spool = Spool(database, self.history, is_compared)
        self.decisions = 0
        self.key_lines: list[str] = []
        self.tree = Frontier()
        self._open: dict[str, Replay] = {}
        self._workflow_bytes = workflow_bytes
        self._workflow = lru_cache(maxsize=8)(self._read_workflow)
        self._releases = Releases(self.history, self.spool, self._workflow, workflow_bytes)

    def _read_workflow(self, name: str) -> PinnedWorkflow:
        if digest(document := self._workflow_bytes(name)) != name:
            raise RefusedError("wrong_workflow", f"what is stored as workflow version {name} is not that version")
        return PinnedWorkflow.read(document)

    def _find_key(self, key: str) -> str | None:
        return self.history.keys.find(key)

    def _grow(self, event: Event, earlier: Sequence[Seen]) -> None:
        (tree := self.tree).append(leaf_hash(event.line))
        for seen in earlier:
            if seen.checkpoint and seen.checkpoint.size == tree.size and seen.checkpoint.root != tree.root:
                raise _ForkedError(
                    "log_forked", f"the first {tree.size:,} events are not those of {seen.source}{_IF_ANNOUNCED}"
                )

    def _follow(self, events: Sequence[Event], earlier: Sequence[Seen]) -> None:
        self.spool.load(streams_read_by(events[:1]))
        for event in events[:-1]:
            self.history.apply(event)
            self._grow(event, earlier)
        self.history.apply(events[-1])
        self._learn(events, self.tree.size + 1)
        self._grow(events[-1], earlier)

    def _learn(self, events: Sequence[Event], position: int) -> None:
        event = as_one(events)
        if event.header.stream == KEYS_STREAM:
            self.key_lines.append(event.line.decode())
        elif isinstance(event.body, LabelRecorded):
            self.spool.lines.keep(event)
        elif isinstance(event.body, BaselinePromoted):
            self._releases.check(event.body)
        elif run := event.header.run:
            self._follow_run(event, position)
            self.spool.keep(events, position)
            if run not in self.spool.facts:
                self.spool.opened(run, position)
            self.spool.facts[run] = learn(self.spool.facts.get(run), event, position)

    def _follow_run(self, event: Event, position: int) -> None:
        assert event.header.workflow
        following = self._following(event)
        match event.body:
            case (WorkflowValidated() as opening) | RunRequested(opening=opening):
                self._workflow(event.header.workflow).check_opening(opening)
            case PassPlanned() if not (state := self.history.state(event.header.stream, Work)) or not state.requested:
                self._workflow(event.header.workflow).check_plan(event.body)
            case GateDecided():
                if following:
                    following.check(event.body)
                else:
                    workflow = self._workflow(event.header.workflow)
                    check_decision(self.history, event, workflow, self._workflow_bytes, self.spool.lines.events)
                self._releases.note(event, position)
                self.decisions += 1

    def _following(self, event: Event) -> Replay | None:
        """At its decision, the replay of a run that reads only its own stream. It saves reading that twice."""
        stream, body = event.header.stream, event.body
        if isinstance(body, WorkflowValidated):
            replay = Replay(self._workflow(event.header.workflow or ""), events_of=self.spool.lines.events)
            if not (replay.reads_more or replay.side.graded):
                self._open[stream] = replay
            if len(self._open) > _RUNS_FOLLOWED:
                del self._open[next(iter(self._open))]
        if isinstance(body, GateDecided):
            return self._open.pop(stream, None)
        if stream in self._open:
            try:
                self._open[stream].follow(event)
            except RefusedError:  # Admission refuses this only at the run's decision, which may never come.
                del self._open[stream]
        return None

    def run(self, checkpoint: Checkpoint, entries: Iterable[tuple[int, bytes]], earlier: Sequence[Seen]) -> TrustFile:
        """From where it last stopped. Gives what to remember."""
        for seen in earlier:
            if seen.origin != checkpoint.origin:
                raise VerificationError(
                    "log_forked", f"this is {checkpoint.origin}, and {seen.source} has {seen.origin}"
                )
            if seen.checkpoint and seen.checkpoint.size > checkpoint.size:
                raise VerificationError(
                    "log_rolled_back",
                    f"the log has {checkpoint.size:,} events, and had {seen.checkpoint.size:,} in {seen.source}: "
                    f"it was rolled back{_IF_ANNOUNCED}",
                )
        tree, due = self.tree, count(self.tree.size)
        in_order = takewhile(lambda entry: entry[0] == next(due), islice(entries, max(0, checkpoint.size - tree.size)))
        lines = (line for _, line in in_order)
        first = list(islice(lines, not tree.size))
        for line in first:
            with self._at_next_entry():
                self.history.keys = Keyring.founded_by(line)
        with closing(Signatures()) as signatures:
            for events in stretches(signatures.ahead(chain(first, lines), self._find_key), self._find_key):
                with self._at_next_entry():
                    if isinstance(events, RefusedError):
                        raise events
                    self._follow(events, earlier)
        if tree.size < checkpoint.size:
            raise VerificationError(
                "log_truncated", f"entry {tree.size:,} is gone, of the {checkpoint.size:,} that the log signed for"
            )
        self.spool.flush()
        return self._conclude(checkpoint, tree, earlier)

    @contextmanager
    def _at_next_entry(self) -> Iterator[None]:
        try:
            yield
        except _ForkedError:
            raise
        except RefusedError as error:
            said = f"entry {self.tree.size:,}: {error.message}"
            if error.code == "unsupported_protocol":
                raise BadInputError(error.code, said) from None
            raise VerificationError("log_rewritten", f"{said} ({error.code})") from None

    def _conclude(self, checkpoint: Checkpoint, tree: Frontier, earlier: Sequence[Seen]) -> TrustFile:
        keys = self.history.keys
        if tree.root != checkpoint.root:
            raise VerificationError("log_rewritten", "the entries are not those that the checkpoint was signed over")
        if not checkpoint.is_signed_by(keys.origin, keys.checkpoint_keys()[:1]):
            raise VerificationError("log_rewritten", "the checkpoint is not signed by the log's key")
        for seen in earlier:
            if self.key_lines[: len(seen.keys)] != list(seen.keys):
                raise VerificationError("log_forked", f"the log's keys do not continue those of {seen.source}")
        return TrustFile(format=2, team=self.history.team, keys=list(self.key_lines), checkpoint=checkpoint.note)
