"""A team's streams, and the checks that an authenticated event must pass to extend one.

Admission and the verifier both go through `History.apply`, so they cannot disagree on a rule.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from evalledger_kernel.errors import NotAuthorisedError, RefusedError
from evalledger_kernel.events import access, keyring, lifecycle
from evalledger_kernel.events.access import AccessState
from evalledger_kernel.events.envelope import Event, authenticate
from evalledger_kernel.events.keyring import KEYS_STREAM, Keyring
from evalledger_kernel.events.lifecycle import RunState
from evalledger_schemas.control import AccessBody, ControlBody, KeyRotated, RunAbandoned, RunAssigned, RunRequested
from evalledger_schemas.events import AttemptStarted, StreamHead


def run_stream(run: str) -> str:
    return f"run/{run}"


def run_control_stream(run: str) -> str:
    return f"control/run/{run}"


def streams_read_by(events: Iterable[Event]) -> set[str]:
    """What a `History` must hold to judge these events."""
    names = {KEYS_STREAM}
    for event in events:
        names.add(event.header.stream)
        if event.header.run:
            names.add(run_stream(event.header.run))
    return names


@dataclass
class History:
    """Holds the streams that the coming events touch; one that is absent is taken not to exist yet.

    `keys_are_later` is for a bundle, which is judged by keys that may have retired since it was signed.
    """

    team: str
    keys: Keyring
    heads: dict[str, StreamHead] = field(default_factory=dict)
    runs: dict[str, RunState] = field(default_factory=dict)
    access: dict[str, AccessState] = field(default_factory=dict)
    keys_are_later: bool = False

    def apply(self, event: Event) -> None:
        header = event.header
        if header.team != self.team:
            raise RefusedError("wrong_team", f"the event is for team {header.team}, not {self.team}")
        self._check_signer(event)
        if header.stream.startswith(("pass/", "decision/")):
            raise RefusedError("unsupported_protocol", f"{header.stream} needs a newer evalledger")
        if header.stream == KEYS_STREAM and isinstance(event.body, ControlBody):
            self._check_place_outside_runs(event)
            self.keys = keyring.evolve(self.keys, event)
        elif isinstance(event.body, AccessBody):
            self._check_place_outside_runs(event)
            self.access[header.stream] = access.evolve(self.access.get(header.stream), event)
        else:
            self._apply_to_run(event)
        self.heads[header.stream] = event.head

    def _check_signer(self, event: Event) -> None:
        signer, body = event.header.signer, event.body
        if isinstance(body, KeyRotated):
            roles: tuple[str, ...] = (body.role, "recovery")
        else:
            roles = ("control",) if isinstance(body, ControlBody) else ("host",)
        if (key := self.keys.key(signer)) is None or key.role not in roles:
            raise RefusedError("wrong_host", f"{signer} is the wrong kind of key for {body.TYPE}")
        if key.status != "active" and not self.keys_are_later:
            raise NotAuthorisedError("key_inactive", f"{signer} is {key.status}, and signs nothing more")

    def _check_place_outside_runs(self, event: Event) -> None:
        if event.header.run or event.header.workflow:
            raise RefusedError("wrong_run", f"{event.header.stream} concerns no run")
        self._check_chain(event)

    def _apply_to_run(self, event: Event) -> None:
        header, body = event.header, event.body
        stream_of = run_control_stream if isinstance(body, ControlBody) else run_stream
        if header.run is None or header.stream != stream_of(header.run):
            raise RefusedError("wrong_run", f"the event's run does not own {header.stream}")
        if header.workflow is None:
            raise RefusedError("wrong_workflow", "the event names no workflow version")
        state = self.runs.get(header.run)
        if isinstance(body, RunRequested):
            state = state or RunState(host=None, workflow=header.workflow, requested_at=header.time)
        elif isinstance(body, ControlBody):
            if state is None:
                raise RefusedError("wrong_run", f"there is no run {header.run}")
        else:
            state = state or RunState(host=header.signer, workflow=header.workflow)
            if header.signer != state.host:
                raise RefusedError("wrong_host", f"the run belongs to {state.host or 'no host yet'}")
        if header.workflow != state.workflow:
            raise RefusedError("wrong_workflow", f"the run is of workflow version {state.workflow}")
        self._check_chain(event)
        if isinstance(body, AttemptStarted) and not self.keys.hosts[header.signer].may_claim(body.host_scope):
            raise RefusedError("wrong_host", f"{header.signer} is not enrolled as a {body.host_scope} host")
        if isinstance(body, RunAssigned):
            if (assignee := self.keys.hosts.get(body.host)) is None:
                raise RefusedError("unknown_key", f"{body.host} is not enrolled")
            if assignee.status != "active" and not self.keys_are_later:
                raise NotAuthorisedError("key_inactive", f"{body.host} is {assignee.status}")
            if state.request and not assignee.may_claim("managed"):
                raise RefusedError("wrong_host", f"{body.host} is not a managed host, and the run was requested")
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
            if (event := authenticate(line, history.keys.find)).header.stream != KEYS_STREAM:
                raise RefusedError("wrong_run", f"the event is not of {KEYS_STREAM}")
            history.apply(event)
        except RefusedError as error:
            raise error.at(number) from None
    return history.keys
