"""Makes a team's stored Merkle tree again from its log."""

from evalledger_ingestion.checkpoints import extend_tree, parse_checkpoint
from evalledger_ingestion.store import log
from evalledger_ingestion.store.database import Database
from evalledger_kernel.log.merkle import Frontier
from evalledger_schemas.errors import UnavailableError


def rebuild_tree(database: Database, team: str) -> None:
    """Replaces the tree with that of the events which the last checkpoint covers. It signs nothing.

    If those events do not give the checkpoint's root, they were altered. It then raises, and changes nothing.
    """
    with database.transaction() as sql:
        query = """
            INSERT INTO evalledger.checkpoints AS held VALUES (%s, 0, '')
            ON CONFLICT (team) DO UPDATE SET size = held.size RETURNING note
        """
        note = sql.execute(query, [team]).fetchall()[0]["note"]
        sql.execute("DELETE FROM evalledger.tree WHERE team = %s", [team])
        frontier = Frontier()
        if note:
            checkpoint = parse_checkpoint(note)
            if checkpoint.size > (size := log.size(sql, team)):
                raise log.damage_error(size)
            extend_tree(sql, team, frontier, checkpoint.size)
            if frontier.root != checkpoint.root:
                raise UnavailableError("log_damaged", "the events are not the last checkpoint's; restore a backup")
        sql.execute("UPDATE evalledger.checkpoints SET size = %s WHERE team = %s", [frontier.size, team])
