"""Compares a ledger's tables with what follows from its log.

The tables' checksums are taken first, all at one moment, with the position that each kind of table has reached. The
replay then passes each of those positions. So a log that grows meanwhile can neither cause a difference nor excuse one.
"""

import secrets
import sqlite3

from evalledger._audit.derived_rows import DerivedRows
from evalledger._audit.replay import LogReplay
from evalledger._audit.unchecked_tables import unchecked_tables
from evalledger_kernel.log.checkpoint import Checkpoint
from evalledger_projections.projector import VERSION
from evalledger_schemas.checksums import TableChecksum
from evalledger_schemas.errors import BadInputError, VerificationError
from evalledger_schemas.operations.public import Api


def _mismatch(what: str) -> VerificationError:
    message = f"what the ledger has stored is not what the log says: {what}; `evalledger rebuild` repairs it"
    return VerificationError("projection_mismatch", message)


def _difference(table: str, stored: TableChecksum | None, derived: TableChecksum | None) -> str:
    rows, due = (checksum.rows if checksum else 0 for checksum in (stored, derived))
    return f"{table} has an altered row" if rows == due else f"the rows of {table} number {rows:,}, not {due:,}"


class TableCheck:
    """One comparison. Make it before the replay's checkpoint is fetched, and have `derived` follow the replay."""

    def __init__(self, api: Api, database: sqlite3.Connection, replay: LogReplay) -> None:
        salt = secrets.token_hex(16)
        self._stored = api.log.checksums(salt)
        self.derived = DerivedRows(replay.history.team, database, replay.store, self._stored, salt)

    def finish(self, checkpoint: Checkpoint) -> dict[str, str]:
        """Raises if a table differs from the replayed log. Returns the tables that were not compared, with reasons."""
        stored = self._stored
        if stored.version != VERSION:
            raise BadInputError(
                "unsupported_protocol",
                "the log is sound, but the server's tables are of another version of evalledger; audit it with that",
            )
        if stored.tree_size != (Checkpoint.read(stored.checkpoint).size if stored.checkpoint else 0):
            raise _mismatch("the size in checkpoints is not that of its checkpoint")
        if not stored.tree_size <= stored.log_size <= checkpoint.size:
            raise VerificationError("log_rewritten", "the size in the table logs is not the log's; restore a backup")
        if not 0 <= stored.projected <= stored.log_size:
            raise _mismatch("the position in view_cursors is not in the log")
        derived = self.derived.checksums.by_table()
        differences = {
            table: _difference(table, stored.checksums.get(table), derived.get(table))
            for table in sorted({*stored.checksums, *derived})
            if stored.checksums.get(table) != derived.get(table)
        }
        if "events" in differences:
            raise VerificationError(
                "log_rewritten",
                "the tables events and positions file an event where it does not belong, or one that is not in the "
                "log; restore a backup",
            )
        has_altered_name = differences.pop("principal_names", None) is not None
        if differences:
            raise _mismatch(", and ".join(differences.values()))
        if has_altered_name:
            raise VerificationError(
                "name_altered",
                "a member's name in principal_names was changed or deleted; `evalledger team show` lists that member "
                "with no name: remove it by its id and add it again, or restore the table from a backup",
            )
        return unchecked_tables(stored.columns, self.derived.has_every_name)
