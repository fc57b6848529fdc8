"""Enrols, retires, revokes and rotates keys. Asking again for what already holds changes nothing."""

from collections.abc import Callable

from evalledger_ingestion.control.writer import ControlWriter, EventDraft, WriteResult
from evalledger_kernel.events.keyring import KEYS_STREAM, EnrolledHost, Keyring
from evalledger_kernel.events.keys import Signer, is_valid_public_key, key_id
from evalledger_kernel.history.team_history import History
from evalledger_schemas.base import HostScope, RotatingKey
from evalledger_schemas.control import ControlBody, HostEnrolledBy, HostRetired, HostRevoked, KeyRotated
from evalledger_schemas.errors import BadInputError


def _record(writer: ControlWriter, decide: Callable[[Keyring], list[ControlBody]]) -> WriteResult:
    return writer.record([], lambda history: [EventDraft(KEYS_STREAM, body) for body in decide(history.keys)])


def _host(keys: Keyring, host: str) -> EnrolledHost:
    if host not in keys.hosts:
        raise BadInputError("host_not_found", f"{host} is not enrolled; `evalledger host list` lists the keys")
    return keys.hosts[host]


def _enrolment(keys: Keyring, public_key: str, scope: HostScope, by: str | None) -> list[ControlBody]:
    """Returns the event that enrols a key, or none if it is already active at that scope."""
    if not is_valid_public_key(public_key):
        raise BadInputError("invalid_key", "this is not a valid Ed25519 public key")
    new = key_id(public_key)
    if keys.key(new) is None:
        return [HostEnrolledBy(public_key=public_key, scope=scope, by=by)]
    host = keys.hosts.get(new)
    if host and (host.scope, host.status) == (scope, "active"):
        return []
    held = f"a {host.scope} host, and is {host.status}" if host else "one of the ledger's own keys"
    remedy = "a key is enrolled once, so move its host.pem away and make a new one with `evalledger host key`"
    raise BadInputError("already_exists", f"{new} was enrolled as {held}; {remedy}")


def _retirement(keys: Keyring, host: str, by: str | None) -> list[ControlBody]:
    return [HostRetired(host=host, by=by)] if _host(keys, host).status == "active" else []


def enrol(writer: ControlWriter, public_key: str, scope: HostScope) -> WriteResult:
    """Allows a host's key to sign events, at this scope."""
    return _record(writer, lambda keys: _enrolment(keys, public_key, scope, writer.by))


def retire(writer: ControlWriter, host: str) -> WriteResult:
    """Stops a host's key from signing new events. What it has signed stays trusted."""
    return _record(writer, lambda keys: _retirement(keys, host, writer.by))


def revoke(writer: ControlWriter, host: str, distrusted_from: int) -> WriteResult:
    """Distrusts what a host's key signed from that position of the log on."""

    def decide(keys: Keyring) -> list[ControlBody]:
        _host(keys, host)
        size = writer.size()
        if distrusted_from > size:
            raise BadInputError(
                "out_of_range", f"the log has {size:,} events, so the position to distrust from must be {size} or less"
            )
        if keys.distrusts(host, distrusted_from):
            return []
        return [HostRevoked(host=host, distrusted_from=distrusted_from, by=writer.by)]

    return _record(writer, decide)


def replace_host(writer: ControlWriter, host: str, public_key: str) -> WriteResult:
    """Enrols the new key at the old one's scope and retires the old one, together."""

    def decide(keys: Keyring) -> list[ControlBody]:
        scope = _host(keys, host).scope
        assert scope
        if key_id(public_key) == host:
            raise BadInputError("invalid_key", "the new key is the old one")
        return [*_enrolment(keys, public_key, scope, writer.by), *_retirement(keys, host, writer.by)]

    return _record(writer, decide)


def rotate(
    writer: ControlWriter, role: RotatingKey, make_key: Callable[[], str], recovery: Signer | None
) -> WriteResult:
    """Replaces the ledger's key for a role. The event is signed by the old key, or by `recovery` if that is given.

    `make_key` stores a new private key durably, and returns its public half.
    """

    def decide(history: History) -> list[EventDraft]:
        if recovery and recovery.public_key != history.keys.recovery_key:
            raise BadInputError("invalid_key", f"this is not the recovery key that team {writer.team}'s log names")
        signer = recovery or writer.signer_of(getattr(history.keys, f"{role}_key"))
        public_key = make_key()
        if history.keys.key(key_id(public_key)):
            return []
        return [EventDraft(KEYS_STREAM, KeyRotated(role=role, public_key=public_key, by=writer.by), signer=signer)]

    return writer.record([], decide)
