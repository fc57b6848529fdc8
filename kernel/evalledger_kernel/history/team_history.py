"""Checks that an authenticated event may extend a team's streams, and applies it.

Admission, the verifier and the auditor all go through `History.apply`, so they cannot disagree on a rule.
"""

from collections.abc import Iterable
from typing import NoReturn

from evalledger_kernel.events.envelope import Event, authenticate
from evalledger_kernel.events.keyring import KEYS_STREAM, Keyring, check_active
from evalledger_kernel.events.lifecycle import run_stream
from evalledger_kernel.events.work import work_stream
from evalledger_kernel.history import run_events, team_events, work_events
from evalledger_kernel.history.event_types import EVENT_TYPES, STATE_MODELS
from evalledger_kernel.history.snapshot import Snapshot
from evalledger_schemas.base import Document
from evalledger_schemas.control import ControlBody, TeamBody
from evalledger_schemas.errors import RefusedError


def read_state(stream: str, text: str) -> Document:
    """Parses the stored state of any stream but a run's and the keys'."""
    return next(model for start, model in STATE_MODELS.items() if stream.startswith(start)).model_validate_json(text)


def streams_read_by(events: Iterable[Event]) -> set[str]:
    """Returns the streams that a `History` must hold to check these events."""
    names = {KEYS_STREAM}
    for event in events:
        stream = event.header.stream
        names.add(stream)
        names.add(work_stream(stream) or stream)
        if event.header.run:
            names.add(run_stream(event.header.run))
        if reads := EVENT_TYPES[type(event.body)].reads:
            names.update(reads(event.body))
    return names


class History(Snapshot):
    """A snapshot of a team's streams that events can be applied to."""

    def apply(self, event: Event) -> None:
        """Checks an event and updates the snapshot, or raises `RefusedError`."""
        header, body = event.header, event.body
        declared = EVENT_TYPES[type(body)]
        if header.team != self.team:
            raise RefusedError("wrong_team", f"the event is for team {header.team}, not {self.team}")
        key = self.keys.key(header.signer)
        if key is None or key.role not in declared.signers(body):
            raise RefusedError("wrong_host", f"{header.signer} is the wrong kind of key for {body.TYPE}")
        if not self.checks_a_bundle:
            check_active(header.signer, key.status)
        if not declared.belongs_in(header.stream):
            self._refuse_misplaced(event)
        declared.apply(self, event, body)
        self.heads[header.stream] = event.head

    def _refuse_misplaced(self, event: Event) -> NoReturn:
        """Refuses an event that is in the wrong kind of stream. A wrong run, host or chain is reported first."""
        stream, body = event.header.stream, event.body
        if work_stream(stream):
            work_events.check_place(self, event)
        elif isinstance(body, TeamBody) or (stream == KEYS_STREAM and isinstance(body, ControlBody)):
            team_events.check_place(self, event)
        else:
            run_events.check_place(self, event)
        raise RefusedError("illegal_transition", f"{body.TYPE} is out of place in {stream}")


def replay_keys(team: str, lines: Iterable[bytes]) -> Keyring:
    """Returns the keys that a team's `control/keys` stream establishes, from its first event on."""
    history = History(team, Keyring())
    for number, line in enumerate(lines, 1):
        try:
            if number == 1:
                history.keys = Keyring.founded_by(line)
            event = authenticate(line, history.keys.find)
            if event.header.stream != KEYS_STREAM:
                raise RefusedError("wrong_run", f"the event is not of {KEYS_STREAM}")
            history.apply(event)
        except RefusedError as error:
            raise error.at(number) from None
    return history.keys
