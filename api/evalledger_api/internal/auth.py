"""Authenticates a host by a short-lived JWT, which its own key signed for one team of one ledger."""

import time
from base64 import b64decode
from functools import lru_cache

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from fastapi import Request
from pydantic import ValidationError

from evalledger_api.operations.host_session import HostSession
from evalledger_api.operations.ledger import Ledger
from evalledger_api.web.guard import GuardedRoute
from evalledger_api.web.service import service_of
from evalledger_schemas.api import MAX_HOST_TOKEN_SECONDS, HostClaims
from evalledger_schemas.errors import NotAuthorisedError

CLOCK_SKEW_SECONDS = 60
_MAX_TOKEN_LENGTH = 2_048


def audience_of(ledger: Ledger, team: str) -> str:
    """Returns the audience of the team's host tokens, which is its log's origin.

    A team that does not exist gets one too, so that asking does not tell whether it exists.
    """
    return ledger.writer(team).history().keys.origin or f"evalledger/{ledger.derive('audience', team)[:32]}"


def _refusal(why: str) -> NotAuthorisedError:
    return NotAuthorisedError("unauthenticated", f"the host's token {why}")


@lru_cache(maxsize=1024)
def _claims(token: str) -> HostClaims:
    """Returns the token's claims, without checking its signature."""
    try:
        return HostClaims.model_validate(jwt.decode(token, options={"verify_signature": False}))
    except (jwt.PyJWTError, ValidationError, RecursionError):
        raise _refusal("is not a JWT with just iss, sub, aud and exp; a client's token does not work here") from None


@lru_cache(maxsize=1024)
def _check_signature(token: str, public_key: str, origin: str | None) -> None:
    """Checks the token's signature and audience.

    The result is cached, since a host sends one token many times. Its expiry and its key's status are checked on each
    request, by the caller.
    """
    key = Ed25519PublicKey.from_public_bytes(b64decode(public_key))
    try:
        jwt.decode(token, key, ["EdDSA"], {"verify_exp": False}, audience=origin)
    except jwt.PyJWTError:
        raise _refusal("was not signed by its key for this ledger") from None


def authenticate(ledger: Ledger, token: str) -> HostSession:
    """Returns a session for the host that signed the token, or raises."""
    if len(token) > _MAX_TOKEN_LENGTH:
        raise _refusal("is too long")
    claims = _claims(token)
    keys = ledger.writer(claims.sub).history().keys
    _check_signature(token, keys.enrolled(claims.iss, claims.sub).public_key, keys.origin)
    if not -CLOCK_SKEW_SECONDS < claims.exp - time.time() <= MAX_HOST_TOKEN_SECONDS + CLOCK_SKEW_SECONDS:
        raise _refusal(f"has expired, or lasts over {MAX_HOST_TOKEN_SECONDS} seconds; check both machines' clocks")
    session = HostSession(ledger, claims.sub, claims.iss, keys)
    session.scope()
    return session


class HostRoute(GuardedRoute):
    """A route that needs a host's token, and counts against that host's rate limit."""

    def authorise(self, request: Request, token: str) -> None:
        service = service_of(request)
        host = authenticate(service.ledger, token)
        request.state.host = host
        request.state.team = host.team
        request.state.caller = host.host
        service.host_rate.require(host.team, host.host)
        host.note_contact()
