"""The ledger in this process: the same admission and projections as a server's, with no listener between."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import BinaryIO

from evalledger._local.home import Home, keep_current, now
from evalledger_host.keyfiles import signer_at
from evalledger_host.recording.bundle import BundleWriter
from evalledger_host.scratch import sweep
from evalledger_ingestion.admission.admit import Admission
from evalledger_ingestion.content.store import ContentStore
from evalledger_ingestion.control import ControlPlane
from evalledger_ingestion.embedded.server import embedded_postgres
from evalledger_ingestion.store import log
from evalledger_ingestion.store.database import Database
from evalledger_kernel.content import definition_owner, named_content, run_owner
from evalledger_kernel.errors import NotAuthorisedError
from evalledger_kernel.events.envelope import read_admitted
from evalledger_kernel.events.history import replay_keys, run_control_stream, run_stream
from evalledger_kernel.events.keyring import KEYS_STREAM
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_projections import rows, runs
from evalledger_projections.projector import Projector
from evalledger_schemas.bundle import TrustFile
from evalledger_schemas.rows import Row
from evalledger_schemas.views import RunView


class LocalLedger:
    def __init__(self, home: Home, database: Database) -> None:
        self._home = home
        self.team = home.team
        self.database = database
        self.content = ContentStore(database, home.content, home.content_key())
        self.admission = Admission(database, self.content)
        self._control_key = signer_at(home.keys / "control.pem")
        self.control = ControlPlane(database, self.admission, self.team, self._control_key, now)
        self.projector = Projector(database, self.team)

    def set_up(self) -> None:
        """Opens the team's log and enrols the local key on first use; closes what a killed command left open."""
        host, keys = self._home.host_signer(), self.admission.history(self.team).keys
        if keys.origin is None:
            log_key, recovery_key = (signer_at(self._home.keys / f"{name}.pem") for name in ("log", "recovery"))
            self.control.open_log(log_key.public_key, recovery_key.public_key)
        if host.key_id not in keys.hosts:
            self.control.enrol(host.public_key, "developer")
        self._write_trust_file()
        self.control.abandon_unattended(host.key_id)

    def _write_trust_file(self) -> None:
        """Only of a history that this home's control key signed: the database alone must not decide trust."""
        lines = list(log.stream_lines(self.database, self.team, KEYS_STREAM))
        if replay_keys(self.team, lines).is_control(self._control_key.key_id):
            trust = TrustFile(format=1, team=self.team, keys=[line.decode() for line in lines])
            keep_current(self._home.trust_file, trust.model_dump_json(indent=1).encode() + b"\n")

    def put(self, owner: str, documents: Sequence[bytes]) -> None:
        self.content.put(self.team, owner, documents)

    def put_file(self, owner: str, digest: str, source: BinaryIO) -> None:
        self.content.put_file(self.team, owner, digest, source)

    def append(self, lines: Sequence[bytes]) -> None:
        self.admission.append(self.team, lines)

    def newest(self, limit: int) -> list[RunView]:
        self.projector.reach()
        with self.database.transaction() as sql:
            return runs.newest(sql, self.team, limit)

    def find(self, reference: str) -> RunView:
        self.projector.reach()
        with self.database.transaction() as sql:
            return runs.find(sql, self.team, reference)

    def sealed_import(self, import_key: str, host: str) -> str | None:
        self.projector.reach()
        with self.database.transaction() as sql:
            return runs.sealed_import(sql, self.team, import_key, host)

    def rows(self, run: str, limit: int, with_passed: bool) -> list[Row]:
        with self.database.transaction() as sql:
            return rows.of_run(sql, self.team, run, limit, with_passed)

    def workflow(self, digest: str) -> PinnedWorkflow:
        return PinnedWorkflow.read(self.content.read(self.team, definition_owner(digest), digest))

    def export(self, run: RunView, bundle: BundleWriter) -> None:
        bundle.put(definition_owner(run.workflow), [self.workflow(run.workflow).data])
        for line in log.stream_lines(self.database, self.team, run_stream(run.run_id)):
            names = named_content(read_admitted(line).body)
            for name, blocks in zip(
                names, self.content.read_many(self.team, run_owner(run.run_id), names), strict=True
            ):
                bundle.put_blocks(name, blocks)
            bundle.append([line])
        bundle.add_context(list(log.stream_lines(self.database, self.team, run_control_stream(run.run_id))))


@contextmanager
def open_ledger(home: Home, writing: bool = False) -> Iterator[LocalLedger]:
    """A home that did not open the team's log may still read it."""
    home.create()
    sweep(home.work)
    with ExitStack() as held:
        url = home.database_url.get_secret_value() if home.database_url else None
        database = held.enter_context(closing(Database(url or held.enter_context(embedded_postgres(home.postgres)))))
        ledger = LocalLedger(home, database)
        with suppress(*([] if writing else [NotAuthorisedError])):
            ledger.set_up()
        yield ledger
