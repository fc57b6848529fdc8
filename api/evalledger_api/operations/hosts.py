"""Manages the keys that may sign a team's runs."""

from evalledger_api.operations.handler import Handler
from evalledger_ingestion.control import hosts, keys
from evalledger_ingestion.control.writer import WriteResult
from evalledger_kernel.commands import keys as commands
from evalledger_kernel.events.keys import key_id
from evalledger_kernel.paging import page_of
from evalledger_projections import event_index
from evalledger_projections.hosts import reach_of_revocation, run_counts
from evalledger_schemas.access import HostImpact, HostKey, ListedHost
from evalledger_schemas.api import Page
from evalledger_schemas.base import HostScope
from evalledger_schemas.operations.team import HostsApi


class HostsHandler(Handler):
    group = HostsApi

    def _view(self, host: str) -> HostKey:
        enrolled = commands.enrolled_host(self._keyring(), host)
        return HostKey(key_id=host, name=hosts.names(self._writer).get(host), **dict(enrolled))

    def _host_after(self, written: WriteResult, host: str) -> HostKey:
        self._caller.note_write(written)
        return self._view(host)

    def _last_seen(self, listed: list[str]) -> dict[str, str | None]:
        """Returns when each host last called or signed. An event's time is the host's word, so a future one is not."""
        sources = hosts.last_contacts(self._writer), self._query(event_index.last_times, listed)
        this_second = self._ledger.clock()[:19]
        times = {host: [source[host] for source in sources if host in source] for host in listed}
        return {host: max((one for one in times[host] if one[:19] <= this_second), default=None) for host in listed}

    def page(self, *, limit: int, cursor: str | None) -> Page[ListedHost]:
        self._catch_up()
        enrolled = self._keyring().hosts
        places = sorted((host.encode().hex(), host) for host in enrolled)
        page = page_of([(place, host) for place, host in places if place > (cursor or "")], limit)
        names, runs, seen = hosts.names(self._writer), self._query(run_counts, page.items), self._last_seen(page.items)
        listed = [
            ListedHost(
                key_id=host, name=names.get(host), runs=runs[host], last_seen_at=seen[host], **dict(enrolled[host])
            )
            for host in page.items
        ]
        return Page(items=listed, next=page.next)

    def enrol(self, public_key: str, scope: HostScope, *, name: str | None) -> HostKey:
        label = commands.host_name(name)
        written = keys.enrol(self._writer, public_key, scope)
        if label:
            hosts.set_name(self._writer, key_id(public_key), label)
        return self._host_after(written, key_id(public_key))

    def rename(self, host: str, name: str | None) -> HostKey:
        commands.enrolled_host(self._keyring(), host)
        hosts.set_name(self._writer, host, commands.host_name(name))
        return self._view(host)

    def impact(self, host: str, *, distrusted_from: int) -> HostImpact:
        self._catch_up()
        keyring = self._keyring()
        earlier = commands.enrolled_host(keyring, host).distrusted_from
        is_new = commands.revoke(keyring, host, distrusted_from, self._writer.size(), self._writer.by)
        start = distrusted_from if is_new or earlier is None else earlier
        reach = self._query(reach_of_revocation, host, start)
        return HostImpact(
            distrusted_from=start,
            tainted_runs=reach.tainted,
            already_tainted=0 if earlier is None else self._query(reach_of_revocation, host, earlier).tainted,
            dependent_runs=reach.dependent,
            last_worker=commands.is_last_worker(keyring, host),
        )

    def retire(self, host: str) -> HostKey:
        return self._host_after(keys.retire(self._writer, host), host)

    def revoke(self, host: str, *, distrusted_from: int) -> HostKey:
        return self._host_after(keys.revoke(self._writer, host, distrusted_from), host)

    def rotate(self, host: str, public_key: str) -> HostKey:
        written = keys.replace_host(self._writer, host, public_key)
        names, new = hosts.names(self._writer), key_id(public_key)
        if host in names and new not in names:
            hosts.set_name(self._writer, new, names[host])
        return self._host_after(written, new)
