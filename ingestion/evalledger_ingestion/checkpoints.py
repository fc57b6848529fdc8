"""Extends each team's Merkle tree to cover its log, signs checkpoints, and makes proofs.

It reads only committed events, and a commit is durable before it can be seen, so no checkpoint covers an event that a
crash could take back. Any number of processes may do it: the checkpoint's row is their lock.
"""

from collections.abc import Callable, Sequence

from evalledger_ingestion.admission.streams import keyring_of
from evalledger_ingestion.store import log
from evalledger_ingestion.store.database import Database, Sql
from evalledger_kernel.events.keyring import KEYS_STREAM
from evalledger_kernel.events.keys import Signer
from evalledger_kernel.log.checkpoint import Checkpoint, InclusionProof
from evalledger_kernel.log.merkle import (
    Frontier,
    LeafRange,
    consistency_spans,
    inclusion_spans,
    node_hash,
    perfect_parts,
)
from evalledger_schemas.errors import RefusedError, UnavailableError

_PAGE_EVENTS = 5_000
_HASH_BYTES = 32


def _table_damaged(table: str) -> UnavailableError:
    """Returns the error for a table that is made from the log, and so needs no backup."""
    return UnavailableError("table_damaged", f"the table {table} was altered; `evalledger rebuild` repairs it")


def _hashes(sql: Sql, team: str, spans: Sequence[LeafRange]) -> list[bytes]:
    """Returns the hash of each span of leaves, from the stored hashes of perfect subtrees."""
    parts = {part for span in spans for part in perfect_parts(span)}
    sql.execute(
        "SELECT position, hashes FROM evalledger.tree WHERE team = %s AND position = ANY(%s)",
        [team, [part.end for part in parts]],
    )
    stored = {row["position"]: row["hashes"] for row in sql}
    perfect = {}
    for part in parts:
        if part.end not in stored:
            raise _table_damaged("tree")
        offset = ((part.end - part.start).bit_length() - 1) * _HASH_BYTES
        perfect[part] = stored[part.end][offset : offset + _HASH_BYTES]
    return [node_hash(span, perfect) for span in spans]


def parse_checkpoint(note: str) -> Checkpoint:
    """Parses a checkpoint that was read from the database."""
    try:
        return Checkpoint.read(note)
    except RefusedError:
        raise UnavailableError("log_damaged", "the stored checkpoint was altered; restore a backup") from None


def extend_tree(sql: Sql, team: str, frontier: Frontier, size: int) -> None:
    """Adds the log's events to the frontier and to the stored tree, until they have this size."""
    while frontier.size < size:
        leaves = log.leaves_after(sql, team, frontier.size, min(_PAGE_EVENTS, size - frontier.size))
        with sql.copy("COPY evalledger.tree FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["text", "int8", "bytea"])
            for leaf in leaves:
                hashes = b"".join(frontier.append(leaf))
                copy.write_row((team, frontier.size, hashes))


class Checkpointer:
    """Signs checkpoints of the teams' logs, and proves what they cover.

    `signer_of` finds the private half of a public key.
    """

    def __init__(self, database: Database, signer_of: Callable[[str], Signer]) -> None:
        self._database = database
        self._signer_of = signer_of

    def teams_behind(self) -> list[str]:
        """Returns the teams whose logs are longer than their last checkpoints."""
        query = """
            SELECT team FROM evalledger.logs LEFT JOIN evalledger.checkpoints USING (team)
            WHERE logs.size > coalesce(checkpoints.size, 0)
        """
        return self._database.column(query)

    def catch_up(self, team: str) -> Checkpoint:
        """Returns a checkpoint that covers every event already in the log, signing a new one if need be."""
        with self._database.autocommit() as sql:
            size = log.size(sql, team)
            sql.execute("SELECT note FROM evalledger.checkpoints WHERE team = %s AND size >= %s", [team, size])
            if row := sql.fetchone():
                return parse_checkpoint(row["note"])
        with self._database.transaction() as sql:
            return self._advance(sql, team)

    def _advance(self, sql: Sql, team: str) -> Checkpoint:
        """Adds the log's new events to the tree, and signs and stores the checkpoint."""
        last = sql.execute(
            """
            INSERT INTO evalledger.checkpoints AS held VALUES (%s, 0, '')
            ON CONFLICT (team) DO UPDATE SET size = held.size RETURNING size, note
            """,
            [team],
        ).fetchall()[0]
        # In one statement, so that the key is the one in use at exactly this size.
        present = sql.execute(
            "SELECT size, state FROM evalledger.logs JOIN evalledger.streams USING (team) "
            "WHERE team = %s AND stream = %s",
            [team, KEYS_STREAM],
        ).fetchone()
        if present is None:
            raise _table_damaged("streams")
        if last["size"] >= present["size"]:
            return parse_checkpoint(last["note"])
        keys = keyring_of(present["state"])
        if not (keys.origin and keys.log_key):
            raise _table_damaged("streams")
        signer = self._signer_of(keys.log_key)
        frontier = Frontier(last["size"], _hashes(sql, team, perfect_parts(LeafRange(0, last["size"]))))
        beyond = "SELECT FROM evalledger.tree WHERE team = %s AND position > %s LIMIT 1"
        is_too_long = sql.execute(beyond, [team, last["size"]]).rowcount > 0
        if is_too_long or (last["size"] and frontier.root != parse_checkpoint(last["note"]).root):
            raise _table_damaged("tree or checkpoints")
        extend_tree(sql, team, frontier, present["size"])
        checkpoint = Checkpoint.sign(signer, keys.origin, frontier.size, frontier.root)
        sql.execute(
            "UPDATE evalledger.checkpoints SET size = %s, note = %s WHERE team = %s",
            [checkpoint.size, checkpoint.note, team],
        )
        return checkpoint

    def inclusion(self, team: str, index: int, checkpoint: Checkpoint) -> InclusionProof:
        """Returns the proof that the checkpoint covers the leaf at `index`."""
        with self._database.autocommit() as sql:
            return InclusionProof(index, _hashes(sql, team, inclusion_spans(index, checkpoint.size)), checkpoint)

    def consistency(self, team: str, old: int, new: int) -> list[bytes]:
        """Returns the proof that the log of size `new` extends the log of size `old`."""
        with self._database.autocommit() as sql:
            return _hashes(sql, team, consistency_spans(old, new))
