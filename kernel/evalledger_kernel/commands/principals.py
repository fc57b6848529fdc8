"""Decides who may own an agent."""

from collections.abc import Callable

from evalledger_schemas.access import NewPrincipal, Principal
from evalledger_schemas.errors import BadInputError


def owner_of(new: NewPrincipal, find: Callable[[str], Principal]) -> str | None:
    """Returns the id of a new principal's owner, which only an agent has. `find` resolves a name or an id."""
    if (new.kind == "agent") != (new.owner is not None):
        raise BadInputError("invalid_request", "an agent needs an owner, and only an agent has one")
    if not new.owner:
        return None
    owner = find(new.owner)
    if owner.kind == "agent":
        raise BadInputError("invalid_request", "an agent's owner is a person or a service")
    return owner.id
