"""Client tokens: `evl_<team>_<id>_<secret>`. The ledger keeps only a token's digest."""

import re
from collections.abc import Sequence
from hmac import compare_digest

from evalledger_ingestion.control import principals
from evalledger_ingestion.control.plane import ControlPlane, Draft, Written
from evalledger_kernel.canonical import digest
from evalledger_kernel.errors import BadInputError, NotAuthorisedError, idempotency_mismatch
from evalledger_kernel.events.access import PRINCIPALS, TOKENS, PrincipalState, TokenState
from evalledger_kernel.events.history import History
from evalledger_schemas.access import Token
from evalledger_schemas.base import time_after
from evalledger_schemas.control import TokenIssued, TokenRevoked

_TOKEN = re.compile(r"evl_([a-z0-9][a-z0-9_-]{0,62})_([0-9a-f]{16})_[0-9a-f]{64}")


def _refusal(why: str = "is not one of this server's") -> NotAuthorisedError:
    return NotAuthorisedError("unauthenticated", f"the token {why}; `evalledger token create` makes one")


def _parts(token: str) -> re.Match[str]:
    if not (parts := _TOKEN.fullmatch(token)):
        raise _refusal()
    return parts


def team_of(token: str) -> str:
    """What the token says, which `authenticate` then checks."""
    return _parts(token)[1]


def _principal(plane: ControlPlane, principal: str) -> PrincipalState:
    state = plane.history([PRINCIPALS + principal]).states.get(PRINCIPALS + principal)
    if not isinstance(state, PrincipalState) or state.removed:
        raise _refusal("is of a principal, or an agent's owner, who was removed")
    return state


def id_of(token: str) -> str:
    return _parts(token)[2]


def authenticate(plane: ControlPlane, token: str) -> tuple[str, frozenset[str]]:
    """The token's principal, and what that principal may do now."""
    state = plane.history([stream := TOKENS + id_of(token)]).state(stream, TokenState)
    return _rights(plane, state if state and compare_digest(state.digest, digest(token.encode())) else None)


def rights_of(plane: ControlPlane, token_id: str) -> tuple[str, frozenset[str]]:
    """The same, for a caller who has shown before that it holds the token."""
    return _rights(plane, plane.history([TOKENS + token_id]).state(TOKENS + token_id, TokenState))


def _rights(plane: ControlPlane, state: TokenState | None) -> tuple[str, frozenset[str]]:
    if state is None:
        raise _refusal()
    if (status := state.status(plane.clock())) != "active":
        raise _refusal(f"is {status}")
    principal = _principal(plane, state.principal)
    if principal.owner:
        _principal(plane, principal.owner)
    granted = principals.roles(plane, principal.roles)
    return state.principal, frozenset(permission for role in granted for permission in role.permissions)


def tokens(plane: ControlPlane, ids: Sequence[str]) -> list[Token]:
    states = plane.history(TOKENS + token for token in ids).states
    found = {token: state for token in ids if isinstance(state := states.get(TOKENS + token), TokenState)}
    holders = {held.id: held for held in principals.principals(plane, [state.principal for state in found.values()])}
    return [
        Token(
            id=token,
            principal=state.principal,
            name=holders[state.principal].name,
            issued_at=state.issued_at,
            expires_at=state.expires_at,
            status="revoked" if holders[state.principal].removed else state.status(plane.clock()),
        )
        for token, state in found.items()
    ]


def issue(plane: ControlPlane, token: str, principal: str, lifetime_seconds: int | None) -> Written:
    stream, hashed = TOKENS + id_of(token), digest(token.encode())
    expires_at = time_after(plane.clock(), lifetime_seconds) if lifetime_seconds else None

    def decide(history: History) -> list[Draft]:
        if not isinstance(earlier := history.states.get(stream), TokenState):
            return [Draft(stream, TokenIssued(principal=principal, digest=hashed, expires_at=expires_at, by=plane.by))]
        if earlier.digest != hashed:
            raise idempotency_mismatch()
        return []

    return plane.record([stream], decide)


def revoke(plane: ControlPlane, token: str) -> Written:
    def decide(history: History) -> list[Draft]:
        if not isinstance(state := history.states.get(TOKENS + token), TokenState):
            raise BadInputError("token_not_found", f"no token has the id {token}; `evalledger token list` lists them")
        return [] if state.revoked else [Draft(TOKENS + token, TokenRevoked(by=plane.by))]

    return plane.record([TOKENS + token], decide)
