"""Roles, principals and tokens. Each has a stream of its own, so that no state grows with the team."""

from typing import Literal

from evalledger_kernel.errors import RefusedError
from evalledger_kernel.events.envelope import Event
from evalledger_schemas.base import Document, PrincipalKind
from evalledger_schemas.control import (
    PrincipalAdded,
    PrincipalRemoved,
    RoleDefined,
    RolesGranted,
    TokenIssued,
    TokenRevoked,
)

ROLES = "control/role/"
PRINCIPALS = "control/principal/"
TOKENS = "control/token/"


class RoleState(Document):
    permissions: list[str]


class PrincipalState(Document):
    kind: PrincipalKind
    owner: str | None
    roles: list[str]
    removed: bool = False


class TokenState(Document):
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


def kind_of(stream: str) -> str:
    return stream.rpartition("/")[0] + "/"


def evolve(state: Document | None, event: Event) -> AccessState:
    kind = kind_of(event.header.stream)
    match state, event.body:
        case _, RoleDefined() as body if kind == ROLES:
            return RoleState(permissions=body.permissions)
        case None, PrincipalAdded() as body if kind == PRINCIPALS and (body.kind == "agent") == bool(body.owner):
            return PrincipalState(kind=body.kind, owner=body.owner, roles=body.roles)
        case PrincipalState(removed=False) as principal, RolesGranted() as body:
            return principal.model_copy(update={"roles": body.roles})
        case PrincipalState(removed=False) as principal, PrincipalRemoved():
            return principal.model_copy(update={"roles": [], "removed": True})
        case None, TokenIssued() as body if kind == TOKENS:
            return TokenState(
                principal=body.principal, digest=body.digest, issued_at=event.header.time, expires_at=body.expires_at
            )
        case TokenState(revoked=False) as token, TokenRevoked():
            return token.model_copy(update={"revoked": True})
    raise RefusedError("illegal_transition", f"{event.header.type} is out of place in {event.header.stream}")
