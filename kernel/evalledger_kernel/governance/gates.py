"""A gate's state: its active policy and suite, its baseline, and what has been revoked."""

from bisect import bisect
from collections.abc import Iterable, Iterator

from evalledger_kernel.rows import key_of_name
from evalledger_schemas.governance import Baseline, BaselinePromoted, GateChanged
from evalledger_schemas.releases import GateStatus

GATES = "control/gate/"
LABELS = "control/labels/"
SCORES = "control/score/"


class GateState(GateStatus):
    """The state of a gate's stream.

    `changes` counts its activations and revocations. `workflow` is a version that has the last active suite.
    """

    workflow: str | None = None
    changes: int = 0


def stream_named(start: str, name: str) -> str:
    """Returns the stream of a gate or a score. Its name is hashed, since a stream's name allows few characters."""
    return start + key_of_name(name)[-32:]


def gate_stream(name: str) -> str:
    return stream_named(GATES, name)


def gate_after(state: GateState | None, body: GateChanged | BaselinePromoted) -> GateState:
    """Returns a gate's state after a proposal is activated or revoked, or a baseline is promoted."""
    if isinstance(body, BaselinePromoted):
        return (state or GateState(gate=body.gate)).model_copy(update={"baseline": body.baseline})
    change = body.change
    state = state or GateState(gate=change.gate)
    parts: dict[str, str | Baseline] = {name: getattr(change, name) for name in change.parts}
    names = {part if isinstance(part, str) else part.run for part in parts.values()}
    if body.revoked:
        cleared = {name: None for name, part in parts.items() if getattr(state, name) == part}
        return state.model_copy(
            update={**cleared, "revoked": sorted(names.union(state.revoked)), "changes": state.changes + 1}
        )
    # A baseline that anyone could promote does not become the governed gate's own.
    dropped = {"baseline": None} if change.policy and not state.governed else {}
    revoked = sorted(set(state.revoked) - names)
    governed = state.governed or bool(change.policy)
    return state.model_copy(
        update={
            **dropped | parts,
            "governed": governed,
            "workflow": change.workflow or state.workflow,
            "revoked": revoked,
            "changes": state.changes + 1,
        }
    )


class GateHistory:
    """A gate's state after each of its events, which are given with their positions in the log."""

    def __init__(self, name: str, events: Iterable[tuple[int, GateChanged | BaselinePromoted]]) -> None:
        self.name = name
        self.states: list[tuple[int, GateState]] = []
        # The workflow versions of revoked proposals, and where a proposal last set the baseline.
        self.revoked_workflows: set[str] = set()
        self.baseline_proposed_at = 0
        for position, body in events:
            self.states.append((position, gate_after(self.now, body)))
            if not isinstance(body, GateChanged):
                continue
            if body.revoked and body.change.workflow:
                self.revoked_workflows.add(body.change.workflow)
            if not body.revoked and body.change.baseline:
                self.baseline_proposed_at = position

    @property
    def now(self) -> GateState | None:
        return self.states[-1][1] if self.states else None

    @property
    def is_governed(self) -> bool:
        return self.now is not None and self.now.governed

    def before(self, position: int) -> GateState | None:
        """Returns the gate's state just before this position in the log."""
        return next((state for at, state in reversed(self.states) if at < position), None)

    def promotions(self) -> Iterator[int]:
        """Yields each position at which the gate got a new baseline."""
        previous = None
        for position, state in self.states:
            if state.baseline not in (None, previous):
                yield position
            previous = state.baseline

    @property
    def last_promotion(self) -> int:
        """The position at which the gate last got a new baseline, or 0 if it never has."""
        return max(self.promotions(), default=0)

    def promotions_around(self, position: int) -> list[int]:
        """Returns the positions of the last promotion up to `position`, or 0, and of the next, if there is one."""
        promoted = list(self.promotions())
        earlier = bisect(promoted, position)
        return [0, *promoted][earlier : earlier + 2]


def approves_suite_change(gate: GateState | None, suite: str, baseline: str | None) -> bool:
    """Returns whether a run of this suite may lack or edit cases that the baseline has.

    It may if the suite is the governed gate's active one, and the baseline is the gate's own, from another suite.
    """
    promoted = gate.baseline if gate and gate.governed and gate.suite == suite else None
    return promoted is not None and promoted.run == baseline and promoted.suite != suite


def is_stray(gate: str, gates: Iterable[GateStatus]) -> bool:
    """Returns whether a gate is ungoverned while others are governed. Anyone can make up such a gate in a policy."""
    governed = [one.gate for one in gates if one.governed]
    return bool(governed) and gate not in governed
