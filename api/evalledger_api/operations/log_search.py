"""Searches a team's log, and names what the events that it finds are about."""

import re
from collections.abc import Mapping
from difflib import get_close_matches

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.events.envelope import read_admitted
from evalledger_kernel.events.mentions import Mention, mentions_of
from evalledger_projections import event_index
from evalledger_projections.event_index import FoundEvent
from evalledger_schemas.bodies import BODIES
from evalledger_schemas.errors import BadInputError, RefusedError
from evalledger_schemas.log_search import LoggedEvent, LogObject

EVENT_TYPES = sorted({body.TYPE for body in BODIES})

_HEX_ID = re.compile("[0-9a-f]{4,32}", re.IGNORECASE)
_START_OF_KEY = re.compile("(?:SHA256:)?([A-Za-z0-9+/]{8,43})")


def event_type(text: str) -> str:
    """Returns the type of event that a text names in any letter case, or raises."""
    wanted = text.strip().lower()
    if wanted in EVENT_TYPES:
        return wanted
    similar = get_close_matches(wanted, EVENT_TYPES) or EVENT_TYPES
    raise BadInputError("invalid_request", f"no event has the type {text!r}; try {', '.join(similar)}")


def object_id(sql: Sql, team: str, text: str) -> str:
    """Returns the whole id of the object that a text names or starts the id of. Any other text is returned as it is."""
    wanted = text.strip()
    if wanted in event_index.objects_starting(sql, team, wanted):
        return wanted
    found = event_index.objects_starting(sql, team, wanted.lower()) if _HEX_ID.fullmatch(wanted) else []
    if key := _START_OF_KEY.fullmatch(wanted):
        found += event_index.objects_starting(sql, team, f"SHA256:{key[1]}")
    if len(found) > 1:
        raise BadInputError("invalid_request", f"several ids start with {wanted!r}; give more of the id")
    return found[0] if found else wanted


def mentions_in(found: FoundEvent) -> list[Mention]:
    """Returns what an event is about, or nothing if its line is damaged, which is for an audit to report."""
    try:
        return mentions_of(read_admitted(found.line or b""))
    except RefusedError:
        return []


def logged_event(found: FoundEvent, mentions: list[Mention], names: Mapping[Mention, str]) -> LoggedEvent:
    """Returns an event as a search gives it."""
    return LoggedEvent(
        index=found.position - 1,
        line=(found.line or b"").decode(errors="replace"),
        type=found.type,
        time=found.time,
        actor=found.actor,
        actor_name=names.get(("host", found.actor)),
        objects=[LogObject(kind=kind, id=name, name=names.get((kind, name))) for kind, name in mentions],
    )
