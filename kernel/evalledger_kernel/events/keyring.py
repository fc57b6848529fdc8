"""Which keys may sign for a team: the state of the stream `control/keys`."""

from collections.abc import Sequence

from pydantic import Field

from evalledger_kernel.errors import RefusedError
from evalledger_kernel.events.envelope import Event, read_admitted
from evalledger_kernel.events.keys import key_id
from evalledger_schemas.base import Document, HostScope
from evalledger_schemas.events import HostEnrolled, LogOpened

KEYS_STREAM = "control/keys"

_RANK: dict[HostScope, int] = {"developer": 0, "ci": 1, "managed": 2}


class Host(Document):
    """`scope` is None for a bare public key, whose enrolment the verifier has not seen."""

    public_key: str
    scope: HostScope | None

    def may_claim(self, scope: HostScope) -> bool:
        """A host that is offline cannot know its scope, so claiming a lower one is allowed."""
        return self.scope is None or _RANK[scope] <= _RANK[self.scope]


class Keyring(Document):
    origin: str | None = None
    control_key: str | None = None
    hosts: dict[str, Host] = Field(default={})

    @classmethod
    def of_hosts(cls, public_keys: Sequence[str], scope: HostScope | None) -> "Keyring":
        return cls(hosts={key_id(key): Host(public_key=key, scope=scope) for key in public_keys})

    @classmethod
    def founded_by(cls, first_line: bytes) -> "Keyring":
        """Trusts the control key that a log's first event names, so that the event can be checked."""
        body = read_admitted(first_line).body
        if not isinstance(body, LogOpened):
            raise RefusedError("illegal_transition", "a log starts with log.opened")
        return cls(control_key=body.control_key)

    def is_control(self, signer: str) -> bool:
        return self.control_key is not None and signer == key_id(self.control_key)

    def find(self, signer: str) -> str | None:
        if host := self.hosts.get(signer):
            return host.public_key
        return self.control_key if self.is_control(signer) else None


def evolve(keyring: Keyring, event: Event) -> Keyring:
    match event.body:
        case LogOpened() as opened if keyring.origin is None and opened.control_key == keyring.control_key:
            return keyring.model_copy(update={"origin": opened.origin})
        case HostEnrolled() as enrolled if keyring.origin is not None:
            if keyring.find(host_id := key_id(enrolled.public_key)):
                raise RefusedError("illegal_transition", f"{host_id} is already one of this team's keys")
            host = Host(public_key=enrolled.public_key, scope=enrolled.scope)
            return keyring.model_copy(update={"hosts": keyring.hosts | {host_id: host}})
    raise RefusedError("illegal_transition", f"{event.header.type} is out of place in {KEYS_STREAM}")
