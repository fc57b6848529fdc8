"""Decides the enrolment, retirement, revocation and replacement of hosts' keys."""

from evalledger_kernel.events.keyring import EnrolledHost, Keyring
from evalledger_kernel.events.keys import is_valid_public_key, key_id
from evalledger_schemas.base import HostScope
from evalledger_schemas.control import ControlBody, HostEnrolledBy, HostRetired, HostRevoked
from evalledger_schemas.errors import BadInputError

_MAX_NAME_CHARS = 64


def enrolled_host(keys: Keyring, host: str) -> EnrolledHost:
    """Returns the host with this key id, or raises."""
    if host not in keys.hosts:
        raise BadInputError("host_not_found", f"{host} is not enrolled; `evalledger host list` lists the keys")
    return keys.hosts[host]


def host_name(typed: str | None) -> str | None:
    """Returns a key's name without its spare spaces, or None if it is blank. Raises if it cannot be a name."""
    name = " ".join((typed or "").split())
    if len(name) > _MAX_NAME_CHARS or not name.isprintable():
        raise BadInputError("invalid_request", f"a key's name has at most {_MAX_NAME_CHARS} characters, all visible")
    if name.startswith("SHA256:"):
        raise BadInputError("invalid_request", "a key's name cannot start with `SHA256:`, as a key's id does")
    return name or None


def is_last_worker(keys: Keyring, host: str) -> bool:
    """Returns whether this is the only key that can still claim requested work."""
    return [name for name, one in keys.hosts.items() if (one.scope, one.status) == ("managed", "active")] == [host]


def enrol(keys: Keyring, public_key: str, scope: HostScope, by: str | None) -> list[ControlBody]:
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


def retire(keys: Keyring, host: str, by: str | None) -> list[ControlBody]:
    """Returns the event that retires a host's key, or none if the key is not active."""
    return [HostRetired(host=host, by=by)] if enrolled_host(keys, host).status == "active" else []


def revoke(keys: Keyring, host: str, distrusted_from: int, log_size: int, by: str | None) -> list[ControlBody]:
    """Returns the event that distrusts a host's key from a position on, or none if it is already distrusted there."""
    enrolled_host(keys, host)
    if distrusted_from > log_size:
        raise BadInputError(
            "out_of_range",
            f"the log has {log_size:,} events, so the position to distrust from must be {log_size} or less",
        )
    if keys.distrusts(host, distrusted_from):
        return []
    return [HostRevoked(host=host, distrusted_from=distrusted_from, by=by)]


def replace_host(keys: Keyring, host: str, public_key: str, by: str | None) -> list[ControlBody]:
    """Returns the events that enrol the new key at the old one's scope, and retire the old one."""
    scope = enrolled_host(keys, host).scope
    assert scope
    if key_id(public_key) == host:
        raise BadInputError("invalid_key", "the new key is the old one")
    return [*enrol(keys, public_key, scope, by), *retire(keys, host, by)]
