"""Pools connections to PostgreSQL, and turns the driver's failures into our errors."""

import math
import select
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg import Connection, Cursor
from psycopg.abc import Params
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import DictRow, dict_row
from psycopg_pool import ConnectionPool

from evalledger_ingestion.store.retries import retry_while_none
from evalledger_ingestion.store.schema import migrate
from evalledger_schemas.errors import BadInputError, UnavailableError

if TYPE_CHECKING:
    from evalledger_ingestion.store.recorders import EventRecorder

Sql = Cursor[DictRow]

SERVER_APPLICATION_NAME = "evalledger serve"

_CONNECT_SECONDS = 10
_LOCK_POLL_SECONDS = 0.02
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
_SESSION_SETTINGS = """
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
    """Turns the driver's errors for an unusable database into `UnavailableError`."""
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
            "database_unavailable", f"the database refuses writes: {error.diag.message_primary}"
        ) from error


def _configure_session(connection: Connection[DictRow]) -> None:
    """Sets up a new connection so that commits are durable and held locks do not time out, whatever the defaults.

    A plan made for a nearly empty table can scan it whole once an import has filled it. So only statements that ask are
    prepared. Each is a lookup by key, for which an index is the only plan allowed.
    """
    connection.prepare_threshold = sys.maxsize
    connection.execute(_SESSION_SETTINGS)


def _check_connection(needs_primary: bool, connection: Connection[DictRow]) -> None:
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


def _backend_pid(connection: Connection[Any]) -> int:
    return int(connection.execute("SELECT pg_backend_pid()").fetchall()[0][0])


def _shares_sessions(conninfo: str, first: Connection[Any]) -> bool:
    """Says whether a pooler lends one server session to several clients, as PgBouncer's transaction pooling does."""
    own = _backend_pid(first)
    if own == first.info.backend_pid:  # A pooler makes up the id that it reports.
        return False
    with Connection.connect(conninfo, autocommit=True) as second:
        for _ in range(_POOLER_PROBES):
            with second.transaction():
                if _backend_pid(second) == own or _backend_pid(first) != own:
                    return True
    return False


def lock_until_commit(sql: Sql, name: str) -> None:
    """Waits for the advisory lock of that name, and holds it until the transaction ends."""
    sql.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [f"evalledger/{name}"])


class Database:
    """A pool of connections to one ledger's database.

    Opening one brings the schema up to date or, without `migrating`, refuses a schema that is behind.
    """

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
            # Otherwise its pauses double for five minutes. Once it has given up, the next request tries again.
            reconnect_timeout=2,
            configure=_configure_session,
            check=partial(
                _check_connection, conninfo_to_dict(conninfo)["target_session_attrs"] in ("read-write", "primary")
            ),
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
        """Lends a pooled connection, and raises `UnavailableError` if the database cannot be used."""
        try:
            with _as_unavailable(), self.pool.connection() as connection:
                yield connection
        except UnavailableError as error:
            if error.code == "database_unavailable":
                self._failed_at = time.monotonic()
            raise

    @contextmanager
    def transaction(self) -> Iterator[Sql]:
        """Yields a cursor whose statements commit together when the block ends."""
        with self.connection() as connection, connection.transaction():
            yield connection.cursor(binary=True)

    @contextmanager
    def snapshot(self) -> Iterator[Sql]:
        """Yields a read-only cursor whose statements all see the database at the same moment."""
        with self.transaction() as sql:
            yield sql.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    @contextmanager
    def autocommit(self) -> Iterator[Sql]:
        """Yields a cursor on which each statement commits by itself.

        That saves the two round trips of a transaction.
        """
        with self.connection() as connection:
            yield connection.cursor(binary=True)

    def execute(self, statement: str, values: Params) -> int:
        """Runs and commits one statement, and returns how many rows it found or changed."""
        with self.autocommit() as sql:
            return sql.execute(statement, values).rowcount

    def rows(self, query: str, values: Params | None = None) -> list[DictRow]:
        """Runs one query, and returns its rows."""
        with self.autocommit() as sql:
            return sql.execute(query, values).fetchall()

    def column(self, query: str, values: Params | None = None) -> list[Any]:
        """Runs a query that selects one column, and returns its values."""
        return [value for row in self.rows(query, values) for value in row.values()]

    @contextmanager
    def lock(self, name: str, wait: bool = True) -> Iterator[bool]:
        """Takes an advisory lock for the block, and yields whether it is held.

        The server drops the lock if this process dies.
        """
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
    def polled_lock(self, name: str) -> Iterator[None]:
        """Holds an advisory lock, which it waits for by polling.

        No connection is held while waiting, because the lock's holder may need more of them.
        """

        def attempt() -> ExitStack | None:
            with ExitStack() as stack:
                is_held = stack.enter_context(self.lock(name, wait=False))
                return stack.pop_all() if is_held else None

        with retry_while_none(attempt, _LOCK_POLL_SECONDS):
            yield

    def is_served(self) -> bool:
        """Says whether an `evalledger serve` is connected to this database."""
        query = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = %s"
        return bool(self.execute(query, [SERVER_APPLICATION_NAME]))
