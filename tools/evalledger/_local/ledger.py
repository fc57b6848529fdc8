"""The backend for a ledger in this process: the same operations as a server's, with no listener between."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from threading import Event
from typing import TYPE_CHECKING

from evalledger._home import Home, now, write_if_changed
from evalledger._local.keys import KeyFolder
from evalledger._local.running_commands import RunningCommands
from evalledger._local.worker import LocalWorker
from evalledger._verify.trust import read_trust_file
from evalledger._verify.upload import check_upload
from evalledger_api.operations import retention
from evalledger_api.operations.host_session import HostSession
from evalledger_api.operations.ledger import LEASE_SECONDS, Ledger
from evalledger_api.operations.session import Session
from evalledger_host.managed.ledger_retries import LedgerRetries, RetryingHostApi
from evalledger_host.recording.credential_search import refuse_in_import
from evalledger_host.recording.heartbeat import LeaseHeartbeat, holding_lease, new_lease
from evalledger_host.results.formats import READER_VERSIONS
from evalledger_host.scratch import remove_abandoned_folders
from evalledger_ingestion.control import leases, reports, settings
from evalledger_ingestion.embedded.server import embedded_postgres
from evalledger_ingestion.store import log
from evalledger_ingestion.store.database import Database
from evalledger_ingestion.upgrade import finish_upgrade
from evalledger_kernel.events.keyring import KEYS_STREAM, Keyring
from evalledger_kernel.history.team_history import replay_keys
from evalledger_schemas.bundle import TrustFile
from evalledger_schemas.errors import NotAuthorisedError, UnavailableError
from evalledger_schemas.operations.host import HostApi

if TYPE_CHECKING:
    from evalledger_ingestion.content.bucket import BucketBlobStore


def open_bucket(url: str) -> "BucketBlobStore":
    """Returns the S3 blob store at `url`, or raises if its optional library is not installed."""
    try:
        from evalledger_ingestion.content.bucket import BucketBlobStore
    except ModuleNotFoundError:
        raise UnavailableError(
            "extra_missing", "EVALLEDGER_CONTENT_URL needs boto3; install evalledger with its extra `s3`"
        ) from None
    return BucketBlobStore(url)


class LocalLedger:
    """A `Backend` that works directly on the database."""

    def __init__(self, home: Home, database: Database, lease_seconds: float = LEASE_SECONDS) -> None:
        self._home = home
        self._keys = KeyFolder(home.keys)
        self.team = home.team
        bucket = open_bucket(home.content_url) if home.content_url else None
        check_bundle = partial(check_upload, home.work)
        storage_limit = home.team_storage_mb << 20 if home.team_storage_mb else None
        self.ledger = Ledger(
            database,
            home.content,
            self._keys,
            now,
            READER_VERSIONS,
            check_bundle,
            refuse_in_import,
            lease_seconds,
            bucket,
            storage_limit,
        )
        self.api = Session(self.ledger, self.team)
        self._writer = self.ledger.writer(self.team)
        self._running = RunningCommands(home.home / "running" / self.team)

    def set_up(self, writing: bool = True) -> None:
        """Makes the ledger ready for a command.

        On first use it opens the team's log and enrols this home's key. Each time, it abandons the runs of commands
        that have died, and erases what has expired.
        """
        host = self._home.host_signer()
        self.ledger.open_team(self.team)
        for team in self.ledger.teams():
            self.ledger.reconcile_storage(team)
        if writing and self.ledger.signs_for(self.team):  # Verdicts can be read with no content key at all.
            self.ledger.content.binding.require(self.team)
        if host.key_id not in self._writer.history().keys.hosts:
            self.api.hosts.enrol(host.public_key, "developer")
        self.remember_keys()
        live_runs = self._running.clear_dead(partial(leases.release, self._writer, host.key_id))
        leases.abandon_unattended(self._writer, host.key_id, live_runs)
        retention.expire(self.ledger, self.team)

    def remember_keys(self) -> None:
        """Saves the team's key history in this home's trust file.

        The database alone must not decide trust, so only a log that this home opened counts, and it may never shrink.
        """
        lines = list(log.stream_lines(self.ledger.database, self.team, KEYS_STREAM))
        replay_keys(self.team, lines)
        file = self._home.trust_file
        trust = TrustFile(format=1, team=self.team, keys=[line.decode() for line in lines])
        known = read_trust_file(file).keys if file.exists() else []
        if known[:1] == trust.keys[:1]:
            is_ours = trust.keys[: len(known)] == known
        else:
            is_ours = self._keys.holds(Keyring.founded_by(lines[0]).control_key or "")
        if is_ours:
            write_if_changed(file, trust.model_dump_json(indent=1, exclude_none=True).encode() + b"\n")

    def apply_config(self, asking: Collection[str] | None = ()) -> None:
        """Puts this home's config.yaml in force, as a server does when it starts.

        With no config.yaml, or beside a running server, what is registered stays as it is. There may be no worker to
        probe the connectors and models, so this probes those in `asking`, or all of them for None.
        """
        environment = self._home.host_environment(personal=True)
        if not environment.path.exists() or self.ledger.database.is_served():
            return
        settings.record_config(self._writer, environment.config)
        if asking is None or asking:
            from evalledger_host.connectors.discovery import discover, registered_reports

            reports.save(
                self.ledger.database, self.team, registered_reports(discover(environment, now(), asking), environment)
            )

    def first_administrator(self) -> str:
        """Adds the team's first administrator, and returns a token for it."""
        return self.api.tokens.create(self.api.team.add("admin", ["admin"]).id).token

    def host_api(self) -> HostSession:
        return HostSession(self.ledger, self.team, self._home.host_signer().key_id)

    @contextmanager
    def holding_run(self, run: str) -> Iterator[LeaseHeartbeat]:
        lease = new_lease()
        with self._running.mark(run, lease), holding_lease(self.host_api(), run, lease) as heartbeat:
            yield heartbeat

    def retrying_host_api(self, retries: LedgerRetries) -> HostApi:
        """Returns the host's operations, which wait for an external database to come back."""
        if self._home.database_url is None:  # Nobody would start the embedded one again.
            return self.host_api()
        return RetryingHostApi(self.host_api(), replace(retries, codes=("database_unavailable",)))

    def import_lock(self, import_key: str) -> AbstractContextManager[object]:
        return self.ledger.database.lock(f"{self.team}/import/{import_key}")

    @contextmanager
    def worker(self, executes: bool, tell: Callable[[str], None]) -> Iterator[Callable[[str], None]]:
        """Makes the command its own worker, since with no server there may be no other."""
        worker = LocalWorker(
            self._home, self.ledger, self._home.worker_resources(executes, personal=True), Event(), tell
        )
        worker.queue(self.team)
        with ExitStack() as held:
            yield lambda run: held.enter_context(worker.running([self.team], run))


@contextmanager
def open_database(
    home: Home, migrating: bool = True, connections: int = 8, name: str = "evalledger"
) -> Iterator[Database]:
    """Connects to the home's external database, or starts its embedded one."""
    home.create()
    remove_abandoned_folders(home.work)
    with ExitStack() as held:
        external = home.database_url.get_secret_value() if home.database_url else None
        url = external or held.enter_context(embedded_postgres(home.postgres))
        database = held.enter_context(closing(Database(url, migrating or not external, connections, name)))
        finish_upgrade(database)
        yield database


@contextmanager
def open_ledger(home: Home, writing: bool = False, as_found: bool = False) -> Iterator[LocalLedger]:
    """Opens the home's ledger for a command.

    Unless `writing`, a home that did not create the team's log may still read it. With `as_found`, no log is made and
    nothing is added to one.
    """
    with open_database(home) as database:
        ledger = LocalLedger(home, database)
        if not as_found:
            try:
                ledger.set_up(writing)
            except NotAuthorisedError:
                if writing:
                    raise
        elif home.content_url:
            ledger.ledger.reconcile_storage(home.team, erasing=False)
        yield ledger
