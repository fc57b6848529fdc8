"""The keys that may sign a team's runs."""

from evalledger_api.operations.ledger import Caller, page
from evalledger_ingestion.control import keys
from evalledger_ingestion.control.plane import Written
from evalledger_kernel.events.keyring import Host
from evalledger_kernel.events.keys import key_id
from evalledger_schemas.access import HostKey
from evalledger_schemas.api import Page
from evalledger_schemas.base import HostScope


def _view(host: Host) -> HostKey:
    return HostKey(key_id=key_id(host.public_key), **dict(host))


class Hosts:
    def __init__(self, caller: Caller) -> None:
        self._caller, self._plane = caller, caller.plane

    def _after(self, written: Written, host: str) -> HostKey:
        self._caller.wrote(written)
        return _view(self._plane.history().keys.hosts[host])

    def page(self, *, limit: int = 100, cursor: str | None = None) -> Page[HostKey]:
        hosts = self._plane.history().keys.hosts
        ordered = sorted((name.encode().hex(), host) for name, host in hosts.items())
        return page([(place, _view(host)) for place, host in ordered if place > (cursor or "")], limit)

    def enrol(self, public_key: str, scope: HostScope) -> HostKey:
        return self._after(keys.enrol(self._plane, public_key, scope), key_id(public_key))

    def retire(self, host: str) -> HostKey:
        return self._after(keys.retire(self._plane, host), host)

    def revoke(self, host: str, *, distrusted_from: int = 0) -> HostKey:
        return self._after(keys.revoke(self._plane, host, distrusted_from), host)

    def rotate(self, host: str, public_key: str) -> HostKey:
        return self._after(keys.replace_host(self._plane, host, public_key), key_id(public_key))
