"""The current state of some of a team's streams, and the checks that events of several kinds share."""

from dataclasses import dataclass, field
from typing import TypeVar

from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.grading_settings import FUNDS, SETTINGS
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.events.lifecycle import RunState
from evalledger_schemas.base import Document
from evalledger_schemas.errors import NotAuthorisedError, RefusedError
from evalledger_schemas.events import StreamHead
from evalledger_schemas.grading import Funds, GradingSettings

State = TypeVar("State", bound=Document)


@dataclass
class Snapshot:
    """The heads and states of the streams that the coming events touch. One that is absent does not exist yet.

    `checks_a_bundle` is for a bundle, which is judged by keys that may have retired since it was signed, and has none
    of the team's evaluators, settings or funds.
    """

    team: str
    keys: Keyring
    heads: dict[str, StreamHead] = field(default_factory=dict)
    runs: dict[str, RunState] = field(default_factory=dict)
    states: dict[str, Document] = field(default_factory=dict)
    checks_a_bundle: bool = False

    def state(self, stream: str, kind: type[State]) -> State | None:
        """Returns a stream's state, if it has one of this kind."""
        state = self.states.get(stream)
        return state if isinstance(state, kind) else None

    @property
    def settings(self) -> GradingSettings:
        return self.state(SETTINGS, GradingSettings) or GradingSettings()

    @property
    def settings_head(self) -> int:
        """The number of events in the settings' stream."""
        head = self.heads.get(SETTINGS)
        return head.seq if head else 0

    @property
    def funds(self) -> Funds:
        return self.state(FUNDS, Funds) or Funds()

    def check_chain(self, event: Event) -> None:
        """Checks that the event is the next of its stream, by its number and by the hash of the one before."""
        header = event.header
        head = self.heads.get(header.stream)
        due = head.seq + 1 if head else 1
        if header.seq < due:
            raise RefusedError("conflict", f"event {header.seq} of {header.stream} already exists")
        if header.seq > due:
            raise RefusedError("sequence_gap", f"{header.stream} needs event {due} next, not {header.seq}")
        if header.prev != (head.hash if head else None):
            raise RefusedError("broken_chain", f"event {header.seq} does not follow from the one before it")

    def check_head(self, stream: str, head: StreamHead | None) -> None:
        """Checks that the head which an event names is still the head of that stream."""
        if head != self.heads.get(stream):
            raise RefusedError("conflict", f"{stream} has moved on since the head that the event names")

    def check_assignee(self, host: str, is_requested: bool) -> None:
        """Checks that a host may be handed work. Work that a client requested goes only to a managed host."""
        if (assignee := self.keys.hosts.get(host)) is None:
            raise RefusedError("unknown_key", f"{host} is not enrolled")
        if assignee.status != "active" and not self.checks_a_bundle:
            raise NotAuthorisedError("key_inactive", f"{host} is {assignee.status}")
        if is_requested and not assignee.may_claim("managed"):
            raise RefusedError("wrong_host", f"{host} is not a managed host, and the run was requested")
