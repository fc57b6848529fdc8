"""The backend for a server: the public API with a token, and the internal listener with the host key."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress

from evalledger._client.remote import Remote
from evalledger._home import Home, write_if_changed
from evalledger._verify import trust
from evalledger_host.keyfiles import refuse_lost_key
from evalledger_host.managed.ledger_retries import LedgerRetries
from evalledger_host.recording.heartbeat import LeaseHeartbeat, holding_lease, new_lease
from evalledger_host.remote.client import HostClient
from evalledger_host.remote.transport import LedgerRequest, Transport, checked_url
from evalledger_host.retries import RetryPolicy
from evalledger_schemas.api import Discovery
from evalledger_schemas.errors import NotAuthorisedError


class _LeaseTakenError(Exception):
    """Another command holds the lease."""


# A command that was killed holds its run's lease for a few seconds more.
_WAIT_FOR_RUN = RetryPolicy(_LeaseTakenError, [0.25] * 20)
_WAIT_FOR_IMPORT = RetryPolicy(_LeaseTakenError, lambda _: 0.25)


def ingest_url(home: Home) -> str:
    """Returns the address of the server's internal listener, asking the server if it is not set."""
    if home.ingest_url:
        return checked_url(home.ingest_url, "EVALLEDGER_INGEST_URL")
    with closing(Transport(checked_url(home.server or "", "EVALLEDGER_SERVER"), None, 1)) as transport:
        found = transport.ask(Discovery, LedgerRequest("GET", "/.well-known/evalledger"))
    return checked_url(found.ingest_url, "the server's --internal-url")


class ServerLedger:
    """A `Backend` that reaches its ledger over HTTP. Closing `held` closes its connections."""

    def __init__(self, home: Home, server: str, held: ExitStack) -> None:
        self._home = home
        self._held = held
        self.api = held.enter_context(closing(Remote(server, home.client_token)))
        self._host_client: HostClient | None = None
        self.team = self.api.team.me().team
        if "team" in home.model_fields_set and home.team != self.team:
            raise NotAuthorisedError("wrong_team", f"EVALLEDGER_TEAM is {home.team}, but the token is for {self.team}")

    def remember_keys(self) -> None:
        """Trusts the server's keys on first use, and from then on only a history that continues that one."""
        file = self._home.trust_file_of(self.team)
        fetched = self.api.log.trust()
        trust.trust_from_document(fetched, self.api.transport.url)
        trust.check_keys_continue(fetched, file)
        write_if_changed(file, fetched.model_dump_json(indent=1).encode() + b"\n")

    def apply_config(self, asking: Collection[str] | None = ()) -> None:
        """Does nothing: a server has its own config, and workers that probe the connectors."""

    def host_api(self) -> HostClient:
        if self._host_client is None:
            if self._home.own_public_key() is None:
                refuse_lost_key(self._home.host_key)
                raise NotAuthorisedError("unknown_key", "this home has no host key")
            client = HostClient(ingest_url(self._home), self.team, self._home.host_signer())
            self._host_client = self._held.enter_context(closing(client))
        return self._host_client

    def retrying_host_api(self, retries: LedgerRetries) -> HostClient:
        """Returns the plain client, whose transport already waits for a server that is away."""
        return self.host_api()

    def _take_lease(self, run: str, lease: str, policy: RetryPolicy[_LeaseTakenError]) -> None:
        def take() -> None:
            if not self.host_api().renew(run, lease).held:
                raise _LeaseTakenError

        policy.call(take)

    def holding_run(self, run: str) -> AbstractContextManager[LeaseHeartbeat]:
        lease = new_lease()
        with suppress(_LeaseTakenError):  # The heartbeat then reports the run as lost.
            self._take_lease(run, lease, _WAIT_FOR_RUN)
        return holding_lease(self.host_api(), run, lease)

    @contextmanager
    def import_lock(self, import_key: str) -> Iterator[None]:
        """Locks the import with a lease on a run id that is made from its key."""
        lock_id = import_key[-32:]
        lease = new_lease()
        self._take_lease(lock_id, lease, _WAIT_FOR_IMPORT)
        with holding_lease(self.host_api(), lock_id, lease):
            yield

    def worker(self, executes: bool, tell: Callable[[str], None]) -> AbstractContextManager[Callable[[str], None]]:
        """Starts no worker, since a server has its own."""
        return nullcontext(lambda run: None)
