"""Brings the database's schema up to date by applying the numbered files in `migrations/`.

Each file is applied once. A released one never changes.
"""

from importlib.resources import files
from typing import Any

from psycopg import Connection

from evalledger_schemas.errors import UnavailableError

OLDEST_SERVER = 15


def _scripts() -> list[bytes]:
    folder = files("evalledger_ingestion.store") / "migrations"
    scripts = [script for script in folder.iterdir() if script.name.endswith(".sql")]
    return [script.read_bytes() for script in sorted(scripts, key=lambda script: script.name)]


def _applied(connection: Connection[Any]) -> int:
    listed = "SELECT 1 FROM pg_tables WHERE schemaname = 'evalledger' AND tablename = 'migrations'"
    if not connection.execute(listed).fetchone():
        return 0
    return len(connection.execute("SELECT version FROM evalledger.migrations").fetchall())


def migrate(connection: Connection[Any], allowed: bool = True) -> range:
    """Applies the migrations that the database lacks, and returns their versions.

    The range ends at the present version even when it is empty. Unless `allowed`, a schema that is behind is refused.
    """
    server = connection.info.server_version // 10_000
    if server < OLDEST_SERVER:
        raise UnavailableError(
            "database_too_old", f"the database is PostgreSQL {server}; it must be {OLDEST_SERVER} or later"
        )
    # SQL_ASCII stores any bytes. In other encodings, one score's name could stall a projection.
    if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
        raise UnavailableError("database_unfit", f"the database's encoding is {encoding}; create one with UTF8")
    scripts = _scripts()
    applied = _applied(connection)
    if applied == len(scripts):
        return range(applied + 1, applied + 1)
    if applied < len(scripts) and not allowed:
        raise UnavailableError(
            "migration_needed",
            f"the database has schema version {applied} and needs {len(scripts)}; run `evalledger migrate` first",
        )
    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        connection.execute("SELECT pg_advisory_xact_lock(hashtextextended('evalledger/migrate', 0))")
        applied = _applied(connection)
        if applied > len(scripts):
            raise UnavailableError(
                "database_too_new",
                f"the database has schema version {applied} and this evalledger knows {len(scripts)}; upgrade it",
            )
        if not connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'evalledger'").fetchone():
            connection.execute("CREATE SCHEMA evalledger")
        connection.execute("CREATE TABLE IF NOT EXISTS evalledger.migrations (version integer PRIMARY KEY)")
        for version, script in enumerate(scripts[applied:], applied + 1):
            connection.execute(script)
            connection.execute("INSERT INTO evalledger.migrations VALUES (%s)", [version])
    return range(applied + 1, len(scripts) + 1)
