"""Connections to PostgreSQL, and the one place where its failures become ours."""

import math
import select
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg import Connection, Cursor
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import DictRow, dict_row
from psycopg_pool import ConnectionPool

from evalledger_ingestion.store.migrate import migrate
from evalledger_kernel.errors import BadInputError, UnavailableError

if TYPE_CHECKING:
    from evalledger_ingestion.store.recorders import EventRecorder

Sql = Cursor[DictRow]

SERVER = "evalledger serve"

_CONNECT_SECONDS = 10
_TURN_SECONDS = 0.02
_POOLER_PROBES = 5
# Unless the URL says otherwise, only a primary will do, and one that falls silent is given up within 20 seconds.
_DEFAULTS: dict[str, str | int] = {
    "connect_timeout": _CONNECT_SECONDS,
    "target_session_attrs": "read-write",
    "keepalives_idle": 5,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}
_SESSION = """
    SELECT set_config('idle_session_timeout', '0', false),
           set_config('enable_seqscan', 'off', false),
           set_config('jit', 'off', false),
           set_config('default_transaction_isolation', 'read committed', false),
           CASE current_setting('synchronous_commit')
               WHEN 'off' THEN set_config('synchronous_commit', 'on', false)
           END
"""


@contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except psycopg.errors.DiskFull as error:
        raise UnavailableError(
            "disk_full", "the database's disk is full (no space left on device); free some and try again"
        ) from error
    except psycopg.OperationalError as error:
        cause = " ".join(str(error).split())
        raise UnavailableError("database_unavailable", f"cannot reach the database: {cause}") from error
    except (psycopg.errors.InsufficientPrivilege, psycopg.errors.ReadOnlySqlTransaction) as error:
        raise UnavailableError(
            "database_unavailable", f"the database will not be written to: {error.diag.message_primary}"
        ) from error


def _prepare(connection: Connection[DictRow]) -> None:
    """Whatever the server's defaults, a commit is durable and a held lock is not timed out.

    A plan made for a nearly empty table can scan it whole once an import has filled it. So only statements that ask
    are prepared: those of an append, each a lookup by key, for which an index is the only plan allowed.
    """
    connection.prepare_threshold = sys.maxsize
    connection.execute(_SESSION)


def _check(needs_primary: bool, connection: Connection[DictRow]) -> None:
    """Raises for a pooled connection that has ended, or whose server no longer takes writes. The pool then drops it.

    An idle connection has something to read only if the server has ended it, so most need no round trip.
    """
    waiting = select.poll()
    waiting.register(connection.fileno(), select.POLLIN)
    if waiting.poll(0):
        ConnectionPool.check_connection(connection)
    if needs_primary and "on" in map(
        connection.info.parameter_status, ("in_hot_standby", "default_transaction_read_only")
    ):
        connection.close()
        raise psycopg.OperationalError("the server is no longer the primary")


def _server_process(connection: Connection[Any]) -> int:
    return int(connection.execute("SELECT pg_backend_pid()").fetchall()[0][0])


def _shares_sessions(conninfo: str, first: Connection[Any]) -> bool:
    """Says whether a pooler lends one server session to several clients, as PgBouncer's transaction pooling does."""
    own = _server_process(first)
    if own == first.info.backend_pid:  # A pooler makes up the id that it reports.
        return False
    with Connection.connect(conninfo, autocommit=True) as second:
        for _ in range(_POOLER_PROBES):
            with second.transaction():
                if _server_process(second) == own or _server_process(first) != own:
                    return True
    return False


def lock_until_commit(sql: Sql, name: str) -> None:
    """Waits for the advisory lock of that name, and holds it until the transaction ends."""
    sql.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [f"evalledger/{name}"])


class Database:
    """Opening one brings its schema up to date or, without `migrating`, refuses one that is behind."""

    def __init__(self, url: str, migrating: bool = True, connections: int = 8, name: str = "evalledger") -> None:
        try:
            conninfo = make_conninfo(
                "",
                **_DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "UTF8", "application_name": name},
            )
        except psycopg.ProgrammingError:
            # The driver's own message would repeat the password.
            raise BadInputError(
                "invalid_database_url",
                "EVALLEDGER_DATABASE_URL is not a URL of the form postgresql://user:password@host/database",
            ) from None
        # A pool reports only that it timed out, so the first connection is made without one.
        with _as_unavailable(), Connection.connect(conninfo, autocommit=True) as connection:
            if _shares_sessions(conninfo, connection):
                raise UnavailableError(
                    "transaction_pooling",
                    "EVALLEDGER_DATABASE_URL leads to a pooler in transaction mode, such as PgBouncer with "
                    "`pool_mode = transaction`, where locks and settings are lost between statements; "
                    "use `pool_mode = session` for this database, or connect to PostgreSQL directly",
                )
            self.server_version = connection.info.server_version // 10_000
            self.migrated = migrate(connection, migrating)
        self._failed_at = -math.inf
        self.pool: ConnectionPool[Connection[DictRow]] = ConnectionPool(
            conninfo,
            kwargs={"autocommit": True, "row_factory": dict_row},
            min_size=1,
            max_size=connections,
            timeout=_CONNECT_SECONDS,
            # Else its pauses double for five minutes. Once it has given up, the next request tries again.
            reconnect_timeout=2,
            configure=_prepare,
            check=partial(_check, conninfo_to_dict(conninfo)["target_session_attrs"] in ("read-write", "primary")),
            open=True,
        )

    def close(self) -> None:
        self.pool.close()

    @cached_property
    def events(self) -> "EventRecorder":
        """The recorder through which streams are written and read. It is loaded at its first use."""
        from evalledger_ingestion.store.recorders import EventRecorder

        return EventRecorder(self.connection)

    def has_failed_within(self, seconds: float) -> bool:
        """Says whether this process has lately been unable to use the database."""
        return time.monotonic() - self._failed_at < seconds

    @contextmanager
    def connection(self) -> Iterator[Connection[DictRow]]:
        try:
            with _as_unavailable(), self.pool.connection() as connection:
                yield connection
        except UnavailableError as error:
            if error.code == "database_unavailable":
                self._failed_at = time.monotonic()
            raise

    @contextmanager
    def transaction(self) -> Iterator[Sql]:
        with self.connection() as connection, connection.transaction():
            yield connection.cursor(binary=True)

    @contextmanager
    def snapshot(self) -> Iterator[Sql]:
        """For statements that must see the same moment."""
        with self.transaction() as sql:
            yield sql.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    @contextmanager
    def reading(self) -> Iterator[Sql]:
        """Each statement stands alone, which saves the two round trips of a transaction."""
        with self.connection() as connection:
            yield connection.cursor(binary=True)

    @contextmanager
    def lock(self, name: str, wait: bool = True) -> Iterator[bool]:
        """An advisory lock, which the server drops if this process dies. Yields whether it is held."""
        take = (
            "SELECT true AS held FROM pg_advisory_lock(hashtextextended(%s, 0))"
            if wait
            else "SELECT pg_try_advisory_lock(hashtextextended(%s, 0)) AS held"
        )
        with self.connection() as connection:
            try:
                yield connection.execute(take, [f"evalledger/{name}"]).fetchall()[0]["held"]
            finally:
                with suppress(psycopg.OperationalError):  # A lost connection has already let go.
                    connection.execute("SELECT pg_advisory_unlock_all()")

    @contextmanager
    def turn(self, name: str) -> Iterator[None]:
        """A lock that is waited for with no connection, of which its holder may need more."""
        while True:
            with self.lock(name, wait=False) as is_held:
                if is_held:
                    yield
                    return
            time.sleep(_TURN_SECONDS)

    def is_served(self) -> bool:
        with self.reading() as sql:
            query = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = %s"
            return bool(sql.execute(query, [SERVER]).rowcount)
