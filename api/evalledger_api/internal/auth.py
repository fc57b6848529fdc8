"""A host's credential: a short-lived JWT that its own key signed for one team of one ledger."""

import time
from base64 import b64decode
from collections.abc import Callable
from functools import lru_cache

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from fastapi import Request
from pydantic import ValidationError

from evalledger_api.operations.dispatch import HostSession
from evalledger_api.operations.ledger import Ledger
from evalledger_api.web.guard import GuardedRoute
from evalledger_api.web.service import service_of
from evalledger_kernel.errors import NotAuthorisedError
from evalledger_kernel.events.keyring import Keyring
from evalledger_schemas.api import MAX_HOST_TOKEN_SECONDS, HostClaims

CLOCK_SKEW_SECONDS = 60
_MAX_TOKEN_LENGTH = 2_048


def audience_of(ledger: Ledger, team: str) -> str:
    """The log's origin. A team that does not exist gets one too, so that asking does not tell."""
    return ledger.plane(team).history().keys.origin or f"evalledger/{ledger.derive('audience', team)[:32]}"


def _refusal(why: str) -> NotAuthorisedError:
    return NotAuthorisedError("unauthenticated", f"the host's token {why}")


@lru_cache(maxsize=1024)
def _claims(token: str) -> HostClaims:
    try:
        return HostClaims.model_validate(jwt.decode(token, options={"verify_signature": False}))
    except (jwt.PyJWTError, ValidationError, RecursionError):
        raise _refusal("is not a JWT with just iss, sub, aud and exp; a client's token does not work here") from None


@lru_cache(maxsize=1024)
def _check_signature(token: str, public_key: str, origin: str | None) -> None:
    """A host sends one token many times. Its time and its key's standing are checked each time, and not here."""
    key = Ed25519PublicKey.from_public_bytes(b64decode(public_key))
    try:
        jwt.decode(token, key, ["EdDSA"], {"verify_exp": False}, audience=origin)
    except jwt.PyJWTError:
        raise _refusal("was not signed by its key for this ledger") from None


def authenticate(ledger: Ledger, token: str, keys_of: Callable[[str], Keyring]) -> HostSession:
    if len(token) > _MAX_TOKEN_LENGTH:
        raise _refusal("is too long")
    claims = _claims(token)
    keys = keys_of(claims.sub)
    _check_signature(token, keys.enrolled(claims.iss, claims.sub).public_key, keys.origin)
    if not -CLOCK_SKEW_SECONDS < claims.exp - time.time() <= MAX_HOST_TOKEN_SECONDS + CLOCK_SKEW_SECONDS:
        raise _refusal(f"has expired, or lasts over {MAX_HOST_TOKEN_SECONDS} seconds; check both machines' clocks")
    session = HostSession(ledger, claims.sub, claims.iss, keys)
    session.scope()
    return session


class HostRoute(GuardedRoute):
    def _let_in(self, request: Request, host: HostSession) -> None:
        request.state.host, request.state.team, request.state.caller = host, host.team, host.host
        service_of(request).host_rate.spend(host.team, host.host)

    def admit(self, request: Request, token: str) -> None:
        ledger = service_of(request).ledger
        self._let_in(request, authenticate(ledger, token, lambda team: ledger.plane(team).history().keys))


class AppendRoute(HostRoute):
    """Admission judges the key's standing again under the log's lock, so keys that this process remembers will do."""

    def admit_at_once(self, request: Request, token: str) -> bool:
        ledger = service_of(request).ledger
        try:
            host = authenticate(ledger, token, lambda team: ledger.admission.last_known_keys(team) or Keyring())
        except NotAuthorisedError:
            return False
        self._let_in(request, host)
        return True
