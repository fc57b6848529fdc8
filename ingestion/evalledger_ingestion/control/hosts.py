"""Stores each host key's name, and when its host last called. Both inform people, and permit nothing."""

from contextlib import suppress
from functools import lru_cache

from evalledger_ingestion.control.writer import ControlWriter
from evalledger_ingestion.store.database import Database
from evalledger_schemas.errors import UnavailableError


def set_name(writer: ControlWriter, host: str, name: str | None) -> None:
    """Replaces a key's name. None removes it."""
    statement = """
        INSERT INTO evalledger.host_keys (team, host, name) VALUES (%s, %s, %s)
        ON CONFLICT (team, host) DO UPDATE SET name = excluded.name
    """
    writer.database.execute(statement, [writer.team, host, name])


def names(writer: ControlWriter) -> dict[str, str]:
    """Returns the name of each of the team's keys that has one, by the key's id."""
    query = "SELECT host, name FROM evalledger.host_keys WHERE team = %s AND name IS NOT NULL"
    return {row["host"]: row["name"] for row in writer.database.rows(query, [writer.team])}


@lru_cache(maxsize=1024)
def _save_contact(database: Database, team: str, host: str, minute: str) -> None:
    """Saves a minute in which a host called. The cache keeps this process from saving the same one again."""
    statement = """
        INSERT INTO evalledger.host_keys AS known (team, host, seen_at) VALUES (%s, %s, %s)
        ON CONFLICT (team, host) DO UPDATE SET seen_at = greatest(known.seen_at, excluded.seen_at)
    """
    with suppress(UnavailableError):  # A full disk must not refuse a request that only reads.
        database.execute(statement, [team, host, minute])


def note_contact(writer: ControlWriter, host: str) -> None:
    """Notes that a host has just called the ledger. It writes at most once a minute."""
    _save_contact(writer.database, writer.team, host, f"{writer.clock()[:16]}:00Z")


def last_contacts(writer: ControlWriter) -> dict[str, str]:
    """Returns the minute in which each of the team's hosts last called, by its key's id."""
    query = "SELECT host, seen_at FROM evalledger.host_keys WHERE team = %s AND seen_at IS NOT NULL"
    return {row["host"]: row["seen_at"] for row in writer.database.rows(query, [writer.team])}
