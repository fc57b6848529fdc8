"""Counts a team's stored bytes, and enforces its storage limit.

Triggers on the content table keep the count, so every way to store or destroy content moves it. A file counts from
before its first byte is written, so large uploads that arrive together cannot share the same room.
"""

from dataclasses import dataclass

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.content import TEAM_DOCUMENTS
from evalledger_kernel.events.lifecycle import RunState, run_stream
from evalledger_schemas.errors import UnavailableError

STORAGE_FULL = "storage_full"

_MIB = 1 << 20
_ROWS_BEFORE_FOLDING = 100


def used_bytes(sql: Sql, team: str) -> int:
    """Returns the bytes that the team stores. It also sums the team's rows of `usage` into one when there are many."""
    found = sql.execute(
        """
        SELECT count(*) AS changes, (coalesce(sum(bytes), 0) + (
            SELECT coalesce(sum(size), 0) FROM evalledger.loose_files WHERE team = %(team)s AND NOT discarded
        ))::bigint AS bytes FROM evalledger.usage WHERE team = %(team)s
        """,
        {"team": team},
    ).fetchall()[0]
    if found["changes"] > _ROWS_BEFORE_FOLDING:
        sql.execute(
            """
            WITH folded AS (
                DELETE FROM evalledger.usage WHERE team = %(team)s AND id = ANY(ARRAY(
                    SELECT id FROM evalledger.usage WHERE team = %(team)s FOR UPDATE SKIP LOCKED
                )) RETURNING bytes
            )
            INSERT INTO evalledger.usage (team, bytes) SELECT %(team)s, coalesce(sum(bytes), 0) FROM folded
            """,
            {"team": team},
        )
    return int(found["bytes"])


def _may_use_reserve(sql: Sql, team: str, owner: str) -> bool:
    """Says whether the owner is a run with work under way, or the team's rules, which may be needed to stop some."""
    if owner == TEAM_DOCUMENTS:
        return True
    query = "SELECT state FROM evalledger.streams WHERE team = %s AND stream = %s"
    row = sql.execute(query, [team, run_stream(owner.partition("/")[2])]).fetchone()
    if row is None:
        return False
    state = RunState.model_validate_json(row["state"])
    return not state.closed or state.open_work > 0


@dataclass(frozen=True)
class Quota:
    """The most bytes of content that each team may store. With None there is no limit."""

    limit: int | None = None

    def check(self, sql: Sql, team: str, owner: str, more: int = 0) -> None:
        """Raises if the team's content, with `more` bytes for that owner, is past the limit.

        Work that has started may pass it by a tenth, and by at least 1 MiB, so that what was paid for is recorded.
        """
        if self.limit is None:
            return
        needed = used_bytes(sql, team) + more
        if needed <= self.limit:
            return
        if needed <= self.limit + max(self.limit // 10, _MIB) and _may_use_reserve(sql, team, owner):
            return
        raise UnavailableError(
            STORAGE_FULL,
            f"team {team} may store {self.limit / _MIB:,.0f} MiB, and this would take it past that; free some with "
            "`evalledger erase` or `evalledger retention set`, or ask the operator to raise --team-storage-mb",
        )
