"""Tracks which keys may sign for a team, as the state of the stream `control/keys`. No key ever has two roles."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pydantic import Field

from evalledger_kernel.events.envelope import Event, read_admitted
from evalledger_kernel.events.keys import key_id
from evalledger_kernel.events.lifecycle import require_legal
from evalledger_schemas.access import KeyStatus
from evalledger_schemas.base import Document, HostScope, RotatingKey
from evalledger_schemas.control import HostEnrolled, HostRetired, HostRevoked, KeyRotated, LogOpened
from evalledger_schemas.errors import NotAuthorisedError, RefusedError

KEYS_STREAM = "control/keys"

KeyRole = Literal["host", "control", "log", "recovery"]

_RANK: dict[HostScope, int] = {"developer": 0, "ci": 1, "managed": 2}


class Key(NamedTuple):
    """Any of a team's public keys, with its role and status."""

    public_key: str
    role: KeyRole
    status: KeyStatus


class EnrolledHost(Document):
    """A host's enrolled key. `scope` is None for a bare public key, whose enrolment the verifier has not seen."""

    public_key: str
    scope: HostScope | None
    status: KeyStatus = "active"
    distrusted_from: int | None = None
    enrolled_at: str | None = None

    def may_claim(self, scope: HostScope) -> bool:
        """Returns whether the host may sign with this scope. A lower one will do: offline, it cannot know its own."""
        return self.scope is None or _RANK[scope] <= _RANK[self.scope]


class RotatedKey(Document):
    """A control or log key that was rotated out.

    A key that signed its own rotation is retired. Recovery revokes every earlier key of the role, since any may be
    stolen.
    """

    public_key: str
    role: RotatingKey
    status: KeyStatus


class Keyring(Document):
    """All the keys that a team has or had. `hosts` and `replaced` are by key id."""

    origin: str | None = None
    control_key: str | None = None
    log_key: str | None = None
    recovery_key: str | None = None
    hosts: dict[str, EnrolledHost] = Field(default={})
    replaced: dict[str, RotatedKey] = Field(default={})

    @classmethod
    def of_hosts(cls, public_keys: Sequence[str], scope: HostScope | None) -> "Keyring":
        """Returns a keyring that trusts just these host keys."""
        return cls(hosts={key_id(key): EnrolledHost(public_key=key, scope=scope) for key in public_keys})

    @classmethod
    def founded_by(cls, first_line: bytes) -> "Keyring":
        """Trusts the control key that a log's first event names, so that the event can be checked."""
        body = read_admitted(first_line).body
        if not isinstance(body, LogOpened):
            raise RefusedError("illegal_transition", "a log starts with log.opened")
        return cls(control_key=body.control_key)

    def key(self, signer: str) -> Key | None:
        """Returns the key with this id, whatever its role or status."""
        if host := self.hosts.get(signer):
            return Key(host.public_key, "host", host.status)
        if former := self.replaced.get(signer):
            return Key(former.public_key, former.role, former.status)
        in_use = [
            Key(self.control_key or "", "control", "active"),
            Key(self.log_key or "", "log", "active"),
            Key(self.recovery_key or "", "recovery", "active"),
        ]
        return next((key for key in in_use if key.public_key and key_id(key.public_key) == signer), None)

    def find(self, signer: str) -> str | None:
        """Returns the public key with this id, whatever its role or status."""
        key = self.hosts.get(signer) or self.key(signer)
        return key.public_key if key else None

    def enrolled(self, host: str, team: str) -> EnrolledHost:
        """Returns an enrolled host, or raises with advice on enrolling it."""
        if (found := self.hosts.get(host)) is None:
            advice = "if that is the team, run `evalledger host enrol`"
            raise NotAuthorisedError("unknown_key", f"{host} is not enrolled in team {team}; {advice}")
        return found

    def checkpoint_keys(self) -> list[str]:
        """Returns the log keys whose checkpoints still count."""
        retired = [key.public_key for key in self.replaced.values() if (key.role, key.status) == ("log", "retired")]
        return [self.log_key, *retired] if self.log_key else []

    def distrusts(self, signer: str, index: int) -> bool:
        """Returns whether a revocation covers what this host signed at this index of the log."""
        host = self.hosts.get(signer)
        return host is not None and host.distrusted_from is not None and index >= host.distrusted_from


def check_active(signer: str, status: KeyStatus) -> None:
    """Raises unless the key is still allowed to sign."""
    if status != "active":
        raise NotAuthorisedError("key_inactive", f"{signer} is {status}, and signs nothing more")


def _new_id(keyring: Keyring, public_key: str) -> str:
    new = key_id(public_key)
    require_legal(keyring.key(new) is None, f"{new} is already one of this team's keys")
    return new


def _with_host(keyring: Keyring, host: str, **changes: Any) -> dict[str, Any]:
    return {"hosts": keyring.hosts | {host: keyring.hosts[host].model_copy(update=changes)}}


def _changes(keyring: Keyring, event: Event) -> dict[str, Any]:
    match body := event.body:
        case LogOpened() if keyring.origin is None and body.control_key == keyring.control_key:
            return {"origin": body.origin, "log_key": body.log_key, "recovery_key": body.recovery_key}
        case _ if keyring.origin is None:
            pass
        case HostEnrolled():
            host = EnrolledHost(public_key=body.public_key, scope=body.scope, enrolled_at=event.header.time)
            return {"hosts": keyring.hosts | {_new_id(keyring, body.public_key): host}}
        case HostRetired() | HostRevoked() if body.host not in keyring.hosts:
            raise RefusedError("unknown_key", f"{body.host} is not enrolled")
        case HostRetired() if keyring.hosts[body.host].status == "active":
            return _with_host(keyring, body.host, status="retired")
        # A second revocation can only reach further back.
        case HostRevoked() if not keyring.distrusts(body.host, body.distrusted_from):
            return _with_host(keyring, body.host, status="revoked", distrusted_from=body.distrusted_from)
        case KeyRotated():
            _new_id(keyring, body.public_key)
            field = f"{body.role}_key"
            outgoing = getattr(keyring, field)
            replaced = keyring.replaced | {
                key_id(outgoing): RotatedKey(public_key=outgoing, role=body.role, status="retired")
            }
            if event.header.signer != key_id(outgoing):
                replaced |= {
                    name: key.model_copy(update={"status": "revoked"})
                    for name, key in replaced.items()
                    if key.role == body.role
                }
            return {field: body.public_key, "replaced": replaced}
    raise RefusedError("illegal_transition", f"{event.header.type} is out of place in {KEYS_STREAM}")


def evolve(keyring: Keyring, event: Event) -> Keyring:
    """Returns the keyring after an event, or refuses the event."""
    return keyring.model_copy(update=_changes(keyring, event))
