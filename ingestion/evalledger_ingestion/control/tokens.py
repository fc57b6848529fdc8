"""Issues, authenticates and revokes client tokens, which have the form `evl_<team>_<id>_<secret>`.

The ledger keeps only a token's digest.
"""

import re
from collections.abc import Sequence
from hmac import compare_digest

from evalledger_ingestion.control import principals
from evalledger_ingestion.control.writer import ControlWriter, WriteResult
from evalledger_kernel.canonical import digest
from evalledger_kernel.events.access import PRINCIPALS, TOKENS, PrincipalState, TokenState
from evalledger_kernel.history.team_history import History
from evalledger_schemas.access import Token
from evalledger_schemas.base import time_after
from evalledger_schemas.control import ControlBody, TokenIssued, TokenRevoked
from evalledger_schemas.errors import BadInputError, NotAuthorisedError, idempotency_mismatch

_TOKEN = re.compile(r"evl_([a-z0-9][a-z0-9_-]{0,62})_([0-9a-f]{16})_[0-9a-f]{64}")


def _refusal(why: str = "is not one of this server's") -> NotAuthorisedError:
    return NotAuthorisedError("unauthenticated", f"the token {why}; `evalledger token create` makes one")


def _parts(token: str) -> re.Match[str]:
    parts = _TOKEN.fullmatch(token)
    if not parts:
        raise _refusal()
    return parts


def team_of(token: str) -> str:
    """Returns the team that a token names. This does not authenticate it."""
    return _parts(token)[1]


def _principal(writer: ControlWriter, principal: str) -> PrincipalState:
    state = writer.history([PRINCIPALS + principal]).states.get(PRINCIPALS + principal)
    if not isinstance(state, PrincipalState) or state.removed:
        raise _refusal("belongs to a principal who was removed, or to an agent whose owner was")
    return state


def id_of(token: str) -> str:
    """Returns a token's id, which is not secret."""
    return _parts(token)[2]


def authenticate(writer: ControlWriter, token: str) -> tuple[str, frozenset[str]]:
    """Checks a token, and returns its principal and that principal's present permissions."""
    stream = TOKENS + id_of(token)
    state = writer.history([stream]).state(stream, TokenState)
    return _rights(writer, state if state and compare_digest(state.digest, digest(token.encode())) else None)


def permissions_of(writer: ControlWriter, token_id: str) -> tuple[str, frozenset[str]]:
    """Returns a token's principal and permissions by its id, for a caller who has already shown that it holds it."""
    return _rights(writer, writer.history([TOKENS + token_id]).state(TOKENS + token_id, TokenState))


def _rights(writer: ControlWriter, state: TokenState | None) -> tuple[str, frozenset[str]]:
    if state is None:
        raise _refusal()
    if (status := state.status(writer.clock())) != "active":
        raise _refusal(f"is {status}")
    principal = _principal(writer, state.principal)
    if principal.owner:
        _principal(writer, principal.owner)
    granted = principals.roles(writer, principal.roles)
    return state.principal, frozenset(permission for role in granted for permission in role.permissions)


def tokens(writer: ControlWriter, ids: Sequence[str]) -> list[Token]:
    """Describes those of the tokens with these ids that exist."""
    states = writer.history(TOKENS + token for token in ids).states
    found = {token: state for token in ids if isinstance(state := states.get(TOKENS + token), TokenState)}
    holders = {held.id: held for held in principals.principals(writer, [state.principal for state in found.values()])}
    return [
        Token(
            id=token,
            principal=state.principal,
            name=holders[state.principal].name,
            issued_at=state.issued_at,
            expires_at=state.expires_at,
            status="revoked" if holders[state.principal].removed else state.status(writer.clock()),
        )
        for token, state in found.items()
    ]


def issue(writer: ControlWriter, token: str, principal: str, lifetime_seconds: int | None) -> WriteResult:
    """Records a new token for a principal. Issuing the same token again changes nothing."""
    stream = TOKENS + id_of(token)
    hashed = digest(token.encode())
    expires_at = time_after(writer.clock(), lifetime_seconds) if lifetime_seconds else None

    def decide(history: History) -> list[ControlBody]:
        earlier = history.states.get(stream)
        if not isinstance(earlier, TokenState):
            return [TokenIssued(principal=principal, digest=hashed, expires_at=expires_at, by=writer.by)]
        if earlier.digest != hashed:
            raise idempotency_mismatch()
        return []

    return writer.record_in(stream, decide)


def revoke(writer: ControlWriter, token: str) -> WriteResult:
    """Revokes the token with this id."""

    def decide(history: History) -> list[ControlBody]:
        state = history.states.get(TOKENS + token)
        if not isinstance(state, TokenState):
            raise BadInputError("token_not_found", f"no token has the id {token}; `evalledger token list` lists them")
        return [] if state.revoked else [TokenRevoked(by=writer.by)]

    return writer.record_in(TOKENS + token, decide)
