"""A team's streams, and the checks that an authenticated event must pass to extend one.

Admission and the verifier both go through `History.apply`, so they cannot disagree on a rule.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from evalledger_kernel.errors import RefusedError
from evalledger_kernel.events import keyring, lifecycle
from evalledger_kernel.events.envelope import Event, authenticate
from evalledger_kernel.events.keyring import KEYS_STREAM, Keyring
from evalledger_kernel.events.lifecycle import RunState
from evalledger_schemas.events import (
    AttemptStarted,
    ControlBody,
    RunAbandoned,
    RunAssigned,
    StreamHead,
)


def run_stream(run: str) -> str:
    return f"run/{run}"


def run_control_stream(run: str) -> str:
    return f"control/run/{run}"


@dataclass
class History:
    """Holds the streams that the coming events touch; one that is absent is taken not to exist yet."""

    team: str
    keys: Keyring
    heads: dict[str, StreamHead] = field(default_factory=dict)
    runs: dict[str, RunState] = field(default_factory=dict)

    def apply(self, event: Event) -> None:
        header = event.header
        if header.team != self.team:
            raise RefusedError("wrong_team", f"the event is for team {header.team}, not {self.team}")
        if isinstance(event.body, ControlBody) != self.keys.is_control(header.signer):
            raise RefusedError("wrong_host", f"{header.signer} is the wrong kind of key for {header.type}")
        if header.stream.startswith(("pass/", "decision/")):
            raise RefusedError("unsupported_protocol", f"{header.stream} needs a newer evalledger")
        if header.stream == KEYS_STREAM and isinstance(event.body, ControlBody):
            if header.run or header.workflow:
                raise RefusedError("wrong_run", f"{KEYS_STREAM} concerns no run")
            self._check_chain(event)
            self.keys = keyring.evolve(self.keys, event)
        else:
            self._apply_to_run(event)
        self.heads[header.stream] = event.head

    def _apply_to_run(self, event: Event) -> None:
        header, body = event.header, event.body
        stream_of = run_control_stream if isinstance(body, ControlBody) else run_stream
        if header.run is None or header.stream != stream_of(header.run):
            raise RefusedError("wrong_run", f"the event's run does not own {header.stream}")
        if header.workflow is None:
            raise RefusedError("wrong_workflow", "the event names no workflow version")
        state = self.runs.get(header.run)
        if isinstance(body, ControlBody):
            if state is None:
                raise RefusedError("wrong_run", f"there is no run {header.run}")
        else:
            state = state or RunState(host=header.signer, workflow=header.workflow)
            if header.signer != state.host:
                raise RefusedError("wrong_host", f"the run belongs to {state.host}")
        if header.workflow != state.workflow:
            raise RefusedError("wrong_workflow", f"the run is of workflow version {state.workflow}")
        self._check_chain(event)
        if isinstance(body, AttemptStarted) and not self.keys.hosts[header.signer].may_claim(body.host_scope):
            raise RefusedError("wrong_host", f"{header.signer} is not enrolled as a {body.host_scope} host")
        if isinstance(body, RunAssigned) and body.host not in self.keys.hosts:
            raise RefusedError("unknown_key", f"{body.host} is not enrolled")
        if isinstance(body, RunAssigned | RunAbandoned) and body.head != self.heads.get(run_stream(header.run)):
            raise RefusedError("conflict", "the run has moved on since the head that the event names")
        self.runs[header.run] = lifecycle.evolve(state, body)

    def _check_chain(self, event: Event) -> None:
        header = event.header
        head = self.heads.get(header.stream)
        due = head.seq + 1 if head else 1
        if header.seq < due:
            raise RefusedError("conflict", f"event {header.seq} of {header.stream} already exists")
        if header.seq > due:
            raise RefusedError("sequence_gap", f"{header.stream} needs event {due} next, not {header.seq}")
        if header.prev != (head.hash if head else None):
            raise RefusedError("broken_chain", f"event {header.seq} does not follow from the one before it")


def replay_keys(team: str, lines: Iterable[bytes]) -> Keyring:
    """The keys that a team's `control/keys` stream establishes, from its first event on."""
    history = History(team, Keyring())
    for number, line in enumerate(lines, 1):
        try:
            if number == 1:
                history.keys = Keyring.founded_by(line)
            history.apply(authenticate(line, history.keys.find))
        except RefusedError as error:
            raise error.at(number) from None
    return history.keys
