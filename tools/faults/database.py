"""A PostgreSQL primary with a synchronous standby, as the docs tell operators to run one."""

import re
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psycopg

from evalledger_ingestion.embedded.server import bundled_programs
from faults.disks import Disk
from faults.processes import Process
from faults.relay import Relay, committed_a_write

# The network is the harness's own, so these are free.
_PORTS = (5432, 5433)
_PROGRAM_SECONDS = 120
_OUT_OF_ROOM = re.compile(rb"(PANIC|FATAL): .*No space left on device")
# PostgreSQL will not run as root, which is what the harness is in its own namespace.
_AS_NOBODY = ["unshare", "--user", "--map-user=65534", "--map-group=65534"]
_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "on",
    "shared_buffers": "32MB",
    # Each segment of the write-ahead log then needs new room.
    "wal_recycle": "off",
    "max_wal_size": "16MB",
    "min_wal_size": "2MB",
    # It may hang if it runs out of room while it recovers by itself, so the harness starts it again.
    "restart_after_crash": "off",
    # Both servers have this, so a promoted one acknowledges no commit until it has a standby of its own.
    "synchronous_standby_names": "*",
    "wal_retrieve_retry_interval": "100ms",
}


def _url(ports: Iterable[int]) -> str:
    servers = ",".join(f"127.0.0.1:{port}" for port in ports)
    return f"postgresql://faults@{servers}/postgres?sslmode=disable&gssencmode=disable&connect_timeout=10"


class DatabaseLink(Relay):
    """A relay to both servers. Its `url` names both, and leaves it to the ledger to find the primary."""

    def __init__(self) -> None:
        super().__init__(_PORTS[:1], committed_a_write)
        self.url = _url([self.port, self.listen(_PORTS[1:])])


class Postgres(Process):
    """A PostgreSQL server on a disk of its own, set up to fail promptly when that is full."""

    def __init__(self, log: Path, disk: Disk, port: int) -> None:
        self.disk, self.data, self.url = disk, disk.folder / "data", _url([port])
        settings = [f"--{name}={value}" for name, value in {**_SETTINGS, "port": port}.items()]
        super().__init__(log, self._program("postgres", *settings), {"LC_ALL": "C"})

    def _program(self, name: str, *arguments: str) -> list[str | Path]:
        return [*_AS_NOBODY, bundled_programs() / name, "-D", self.data, *arguments]

    def _make_data(self, program: str, *arguments: str) -> None:
        shutil.rmtree(self.data, ignore_errors=True)
        command = self._program(program, "--no-sync", *arguments)
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=_PROGRAM_SECONDS)

    def create(self) -> None:
        """Gives it an empty database."""
        self._make_data(
            "initdb", "--username=faults", "--auth=trust", "--encoding=UTF8", "--no-locale", "--wal-segsize=1"
        )

    def follow(self, primary: "Postgres") -> None:
        """Replaces its data with a copy of the primary's, so that it starts as that server's standby."""
        options = ["--write-recovery-conf", "--create-slot", "--slot=standby", "--checkpoint=fast", "--no-manifest"]
        self._make_data("pg_basebackup", f"--dbname={primary.url}", *options)

    def is_true(self, query: str) -> bool:
        """Returns whether the server answers, and the query's first value is true."""
        with suppress(psycopg.OperationalError), psycopg.connect(self.url, autocommit=True) as sql:
            return sql.execute(query).fetchone() == (True,)
        return False

    def is_ready(self) -> bool:
        return self.is_true("SELECT true")

    def had_cause_to_exit(self) -> bool:
        return bool(_OUT_OF_ROOM.search(self.log.read_bytes(), self._log_offset_at_start))

    def end_log_segment(self) -> None:
        """Switches to a new write-ahead log segment, which needs new room on the disk."""
        self.is_true("SELECT pg_switch_wal() IS NOT NULL")


class Database:
    """The two servers, which change roles at each failover. `url` reaches whichever is the primary, with no relay."""

    def __init__(self, folder: Path, megabytes: int) -> None:
        self.url = f"{_url(_PORTS)}&target_session_attrs=read-write"
        self.primary, self.standby = (
            Postgres(folder / "logs" / f"postgres-{number}.log", Disk(folder / f"database-{number}", megabytes), port)
            for number, port in enumerate(_PORTS, 1)
        )

    def is_replicated(self) -> bool:
        """Returns whether the standby has caught up, and each commit waits for it."""
        query = "SELECT state = 'streaming' AND sync_state = 'sync' FROM pg_stat_replication"
        return self.standby.is_ready() and self.primary.is_true(query)

    def start_new_standby(self) -> None:
        self.standby.follow(self.primary)
        self.standby.start()

    def promote(self) -> None:
        """Promotes the standby. The former primary, which must have been killed, becomes the new standby."""
        if not self.standby.is_true("SELECT pg_promote()"):
            raise RuntimeError(f"{self.standby.name} could not be promoted")
        self.primary, self.standby = self.standby, self.primary
        self.start_new_standby()
