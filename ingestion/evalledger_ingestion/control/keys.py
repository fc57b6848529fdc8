"""Enrols, retires, revokes and rotates keys. Asking again for what already holds changes nothing."""

from collections.abc import Callable

from evalledger_ingestion.control.plane import ControlPlane, Draft, Written
from evalledger_kernel.errors import BadInputError
from evalledger_kernel.events.history import History
from evalledger_kernel.events.keyring import KEYS_STREAM, Host, Keyring
from evalledger_kernel.events.keys import Signer, is_sound, key_id
from evalledger_schemas.base import HostScope, RotatingKey
from evalledger_schemas.control import ControlBody, HostEnrolledBy, HostRetired, HostRevoked, KeyRotated


def _record(plane: ControlPlane, decide: Callable[[Keyring], list[ControlBody]]) -> Written:
    return plane.record([], lambda history: [Draft(KEYS_STREAM, body) for body in decide(history.keys)])


def _host(keys: Keyring, host: str) -> Host:
    if host not in keys.hosts:
        raise BadInputError("host_not_found", f"{host} is not enrolled; `evalledger host list` lists the keys")
    return keys.hosts[host]


def _enrolment(keys: Keyring, public_key: str, scope: HostScope, by: str | None) -> list[ControlBody]:
    if not is_sound(public_key):
        raise BadInputError("invalid_key", "this is not a sound Ed25519 public key")
    if keys.key(new := key_id(public_key)) is None:
        return [HostEnrolledBy(public_key=public_key, scope=scope, by=by)]
    if (host := keys.hosts.get(new)) and (host.scope, host.status) == (scope, "active"):
        return []
    held = f"a {host.scope} host, and is {host.status}" if host else "one of the ledger's own keys"
    remedy = "a key is enrolled once, so move its host.pem away and make a new one with `evalledger host key`"
    raise BadInputError("already_exists", f"{new} was enrolled as {held}; {remedy}")


def _retirement(keys: Keyring, host: str, by: str | None) -> list[ControlBody]:
    return [HostRetired(host=host, by=by)] if _host(keys, host).status == "active" else []


def enrol(plane: ControlPlane, public_key: str, scope: HostScope) -> Written:
    return _record(plane, lambda keys: _enrolment(keys, public_key, scope, plane.by))


def retire(plane: ControlPlane, host: str) -> Written:
    return _record(plane, lambda keys: _retirement(keys, host, plane.by))


def revoke(plane: ControlPlane, host: str, distrusted_from: int) -> Written:
    def decide(keys: Keyring) -> list[ControlBody]:
        _host(keys, host)
        if distrusted_from > (size := plane.size()):
            raise BadInputError("out_of_range", f"the log has {size:,} events, so distrust starts at {size} or before")
        if keys.distrusts(host, distrusted_from):
            return []
        return [HostRevoked(host=host, distrusted_from=distrusted_from, by=plane.by)]

    return _record(plane, decide)


def replace_host(plane: ControlPlane, host: str, public_key: str) -> Written:
    """Enrols the new key at the old one's scope and retires the old one, together."""

    def decide(keys: Keyring) -> list[ControlBody]:
        scope = _host(keys, host).scope
        assert scope
        if key_id(public_key) == host:
            raise BadInputError("invalid_key", "the new key is the old one")
        return [*_enrolment(keys, public_key, scope, plane.by), *_retirement(keys, host, plane.by)]

    return _record(plane, decide)


def rotate(plane: ControlPlane, role: RotatingKey, make_key: Callable[[], str], recovery: Signer | None) -> Written:
    """`make_key` keeps a private key durably, and gives its public half."""

    def decide(history: History) -> list[Draft]:
        if recovery and recovery.public_key != history.keys.recovery_key:
            raise BadInputError("invalid_key", f"this is not the recovery key that team {plane.team}'s log names")
        signer = recovery or plane.signer_of(getattr(history.keys, f"{role}_key"))
        if history.keys.key(key_id(public_key := make_key())):
            return []
        return [Draft(KEYS_STREAM, KeyRotated(role=role, public_key=public_key, by=plane.by), signer=signer)]

    return plane.record([], decide)
