"""Searches the list of runs. Every filter is SQL, so a page is full unless it is the last."""

from dataclasses import asdict, dataclass
from datetime import date, datetime

from psycopg.sql import SQL

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.paging import page_of
from evalledger_projections import runs
from evalledger_schemas.api import Page
from evalledger_schemas.base import Origin, Verdict
from evalledger_schemas.views import RunView


@dataclass(frozen=True)
class RunFilter:
    """What a run must match. `RunsApi.page` describes the fields, and one that is None matches every run.

    `policies` are digests, and `before` is a position in the log.
    """

    name: str | None = None
    id: str | None = None
    search: str | None = None
    verdict: Verdict | None = None
    reason: str | None = None
    policies: list[str] | None = None
    branch: str | None = None
    commit: str | None = None
    start: datetime | None = None
    end: datetime | None = None
    host: str | None = None
    origin: Origin | None = None
    managed: bool | None = None
    sealed: bool | None = None
    erased: bool | None = None
    unpriced_since: date | None = None
    preceding: str | None = None
    before: int | None = None


_CASELESS_FILTERS = ("name", "id", "search", "commit")

_MATCHING = SQL(
    "SELECT opened_at, facts FROM evalledger.view_runs AS own WHERE {} ORDER BY opened_at DESC LIMIT %(limit)s"
)

_CONDITIONS = {
    "team": "team = %(team)s",
    "name": "strpos(folded_name, %(name)s) > 0",
    "id": "starts_with(run, %(id)s)",
    "search": "strpos(folded_name, %(search)s) > 0 OR starts_with(run, %(search)s) OR starts_with(commit, %(search)s)",
    "verdict": "verdict = %(verdict)s",
    "reason": "reasons @> ARRAY[%(reason)s::text]",
    "policies": "policy = ANY(%(policies)s)",
    "branch": "branch = %(branch)s",
    "commit": "starts_with(commit, %(commit)s)",
    "start": "started_at >= %(start)s",
    "end": "started_at < %(end)s",
    "host": "hosts @> ARRAY[%(host)s::text]",
    "origin": "origin = %(origin)s",
    "managed": "managed = %(managed)s",
    "sealed": "sealed = %(sealed)s",
    "erased": "erased = %(erased)s",
    "unpriced_since": """run IN (
        SELECT run FROM evalledger.view_costs
        WHERE team = %(team)s AND coverage <> 'complete' AND day >= %(unpriced_since)s
    )""",
    "preceding": """
        folded_name = (SELECT folded_name FROM evalledger.view_runs WHERE team = %(team)s AND run = %(preceding)s)
        AND opened_at < (SELECT opened_at FROM evalledger.view_runs WHERE team = %(team)s AND run = %(preceding)s)
    """,
    "before": "opened_at < %(before)s",
}

# A revocation changes verdicts without touching their runs. This is the reason that it gives a run, or null, as
# `RunFacts.current_verdict` works it out. `tainting` is a JSON path that matches any signature which it covers.
_TAINT = """CASE
    WHEN calibration_runs <> '{}' AND EXISTS (
        SELECT FROM evalledger.view_runs AS other
        WHERE other.team = own.team AND other.run = ANY(own.calibration_runs) AND other.signed @@ %(tainting)s::jsonpath
    ) THEN 'calibration_tainted'
    WHEN signed_for_verdict @@ %(tainting)s::jsonpath THEN 'tainted'
    WHEN baseline IS NOT NULL AND (
        SELECT other.signed @@ %(tainting)s::jsonpath FROM evalledger.view_runs AS other
        WHERE other.team = own.team AND other.run = own.baseline
    ) THEN 'baseline_tainted'
END"""

# Each is in two halves, so that an index serves any value that a taint cannot give.
_CONDITIONS_AFTER_A_REVOCATION = _CONDITIONS | {
    "verdict": f"""
        ({_CONDITIONS["verdict"]} AND {_TAINT} IS NULL) OR (%(verdict)s = 'inconclusive' AND {_TAINT} IS NOT NULL)
    """,
    "reason": f"""
        ({_CONDITIONS["reason"]} AND {_TAINT} IS NULL) OR (%(reason)s ~ 'tainted$' AND {_TAINT} = %(reason)s)
    """,
}


def _tainting_path(keys: Keyring) -> str:
    """Returns a JSON path that matches hosts' last positions if a revocation covers any, or "" if no key is revoked."""
    revoked = {name: host.distrusted_from for name, host in keys.hosts.items() if host.distrusted_from is not None}
    return " || ".join(f'$."{name}" > {index}' for name, index in revoked.items())  # A position is an index plus 1.


def search(sql: Sql, team: str, keys: Keyring, wanted: RunFilter, limit: int) -> Page[RunView]:
    """Returns a page of matching runs, newest first."""
    arguments = {"team": team} | {name: value for name, value in asdict(wanted).items() if value is not None}
    arguments |= {name: arguments[name].casefold() for name in _CASELESS_FILTERS if name in arguments}
    tainting = _tainting_path(keys)
    conditions = _CONDITIONS_AFTER_A_REVOCATION if tainting else _CONDITIONS
    where = SQL(" AND ").join(SQL("({})").format(SQL(conditions[name])) for name in arguments)
    arguments |= {"tainting": tainting, "limit": limit + 1}
    sql.execute(_MATCHING.format(where), arguments, prepare=False)  # The best plan depends on the values.
    found = sql.fetchall()
    cursors = [str(row["opened_at"]) for row in found]
    return page_of(list(zip(cursors, runs.views_of(sql, team, keys, found), strict=True)), limit)


def policies_in_use(sql: Sql, team: str) -> dict[str, str]:
    """Returns the digest of each policy that a run is under, with the workflow of one such run.

    It steps along the index from one policy to the next, so its time does not grow with the number of runs.
    """
    sql.execute(
        """
        WITH RECURSIVE used AS (
            (SELECT policy, workflow FROM evalledger.view_runs WHERE team = %(team)s ORDER BY policy LIMIT 1)
            UNION ALL
            SELECT following.* FROM used, LATERAL (
                SELECT policy, workflow FROM evalledger.view_runs
                WHERE team = %(team)s AND policy > used.policy ORDER BY policy LIMIT 1
            ) AS following
        )
        SELECT policy, workflow FROM used
        """,
        {"team": team},
    )
    return {row["policy"]: row["workflow"] for row in sql}
