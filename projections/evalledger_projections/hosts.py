"""Counts the runs that each host key has signed, and those that its revocation would reach."""

from collections.abc import Sequence
from typing import NamedTuple

from evalledger_ingestion.store.database import Sql


class Reach(NamedTuple):
    """The runs that a revocation taints, and the others whose verdicts rest on an event that it distrusts."""

    tainted: int
    dependent: int


def run_counts(sql: Sql, team: str, hosts: Sequence[str]) -> dict[str, int]:
    """Returns the number of runs of each of these keys, as a search for its runs finds them."""
    sql.execute(
        """
        SELECT host, count(*) AS runs FROM evalledger.view_runs, unnest(hosts) AS host
        WHERE team = %(team)s AND hosts && %(hosts)s::text[] GROUP BY host
        """,
        {"team": team, "hosts": list(hosts)},
    )
    return dict.fromkeys(hosts, 0) | {row["host"]: row["runs"] for row in sql}


def reach_of_revocation(sql: Sql, team: str, host: str, distrusted_from: int) -> Reach:
    """Counts the runs that a revocation from this index would reach. A position is an index plus 1."""
    sql.execute(
        """
        WITH distrusted AS (
            SELECT run, (facts::json -> 'lastSigned' ->> %(host)s)::bigint > %(index)s AS is_tainted,
                   (signed_for_verdict ->> %(host)s)::bigint > %(index)s AS loses_verdict
            FROM evalledger.view_runs
            WHERE team = %(team)s AND hosts @> ARRAY[%(host)s::text] AND (signed ->> %(host)s)::bigint > %(index)s
        ), dependent AS (
            SELECT run FROM distrusted WHERE loses_verdict
            UNION
            SELECT own.run FROM evalledger.view_runs AS own, unnest(own.calibration_runs || own.baseline) AS other
            WHERE team = %(team)s AND other IN (SELECT run FROM distrusted)
            EXCEPT
            SELECT run FROM distrusted WHERE is_tainted
        )
        SELECT (SELECT count(*) FROM distrusted WHERE is_tainted) AS tainted, count(*) AS dependent FROM dependent
        """,
        {"team": team, "host": host, "index": distrusted_from},
    )
    return Reach(**sql.fetchall()[0])
