"""What a search of the log gives: events, with who caused them and what they are about."""

from typing import Literal

from pydantic import Field

from evalledger_schemas.api import LogEntry
from evalledger_schemas.base import Document

# The actors that have no id: whoever runs commands at the ledger's own machine, and the ledger acting unasked.
OPERATOR = "operator"
LEDGER = "ledger"

ObjectType = Literal[
    "run", "pass", "decision", "proposal", "gate", "evaluator", "score", "host", "principal", "token", "role", "trace"
]


class LogObject(Document):
    """Something that an event is about."""

    kind: ObjectType
    id: str = Field(description="For a gate, an evaluator, a score or a role, this is its name.")
    name: str | None = Field(description="A host key's or a run's, if it has one that the caller may read.")


class LoggedEvent(LogEntry):
    """An event that a search found."""

    type: str
    time: str = Field(description="By its signer's clock.")
    actor: str = Field(description="A principal's id, a host key's id, `operator` or `ledger`.")
    actor_name: str | None = Field(description="The name of an actor that is a host key.")
    objects: list[LogObject] = Field(description="Empty if the stored line cannot be read.")
