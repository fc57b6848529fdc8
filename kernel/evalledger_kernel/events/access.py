"""The state of a team's roles, principals and tokens. Each has its own stream, so no state grows with the team."""

from typing import Literal

from evalledger_kernel.canonical import canonical, digest
from evalledger_kernel.events.envelope import Event
from evalledger_schemas.base import Document, PrincipalKind, omitted_if_none
from evalledger_schemas.control import (
    PrincipalAdded,
    PrincipalRemoved,
    RoleDefined,
    RolesGranted,
    TokenIssued,
    TokenRevoked,
)
from evalledger_schemas.errors import RefusedError

ROLES = "control/role/"
PRINCIPALS = "control/principal/"
TOKENS = "control/token/"


class RoleState(Document):
    """The permissions that a team's own role grants."""

    permissions: list[str]


def name_digest(salt: str, name: str) -> str:
    """Returns what the log has in place of a principal's name."""
    return digest(canonical([salt, name]))


class PrincipalState(Document):
    """A person, service or agent. Only an agent has an `owner`."""

    kind: PrincipalKind
    owner: str | None
    roles: list[str]
    removed: bool = False
    name_digest: str | None = omitted_if_none("Absent if an earlier release added the principal.")

    def has_name(self, salt: str, name: str) -> bool:
        """Says whether the log allows that this stored name is the principal's."""
        return not self.removed and self.name_digest in (None, name_digest(salt, name))


class TokenState(Document):
    """An API token, known only by its digest."""

    principal: str
    digest: str
    issued_at: str
    expires_at: str | None
    revoked: bool = False

    def status(self, now: str) -> Literal["active", "expired", "revoked"]:
        if self.revoked:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= now else "active"


AccessState = RoleState | PrincipalState | TokenState


def evolve(state: Document | None, event: Event) -> AccessState:
    """Returns the state of a role, principal or token after an event, or refuses the event."""
    prefix = event.header.stream.rpartition("/")[0] + "/"
    match state, event.body:
        case _, RoleDefined() as body if prefix == ROLES:
            return RoleState(permissions=body.permissions)
        case None, PrincipalAdded() as body if prefix == PRINCIPALS and (body.kind == "agent") == bool(body.owner):
            return PrincipalState(kind=body.kind, owner=body.owner, roles=body.roles, name_digest=body.name_digest)
        case PrincipalState(removed=False) as principal, RolesGranted() as body:
            return principal.model_copy(update={"roles": body.roles})
        case PrincipalState(removed=False) as principal, PrincipalRemoved():
            return principal.model_copy(update={"roles": [], "removed": True})
        case None, TokenIssued() as body if prefix == TOKENS:
            return TokenState(
                principal=body.principal, digest=body.digest, issued_at=event.header.time, expires_at=body.expires_at
            )
        case TokenState(revoked=False) as token, TokenRevoked():
            return token.model_copy(update={"revoked": True})
    raise RefusedError("illegal_transition", f"{event.header.type} is out of place in {event.header.stream}")
