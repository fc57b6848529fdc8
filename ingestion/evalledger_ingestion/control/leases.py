"""Who attends each open run. Leases go by the database's clock.

A lease only decides when a run may be taken over. What keeps two workers from both recording it is the log: the
assignment shuts out a former host, and the chain shuts out a former process of the same host.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from evalledger_ingestion.control import runs
from evalledger_ingestion.control.plane import ControlPlane
from evalledger_ingestion.store.database import Database
from evalledger_kernel.events.history import run_stream
from evalledger_schemas.api import Claim, ClaimRequest, Lease

# A run that is still open after this many workers took it probably kills them.
MAX_ASSIGNMENTS = 6
# A host's own run cannot be taken over, so its host is given long to come back.
SILENT_HOST_SECONDS = 600
UNCLAIMED_SECONDS = 86_400

_TAKE = """
    INSERT INTO evalledger.leases AS held
    SELECT team, substr(stream, 5), %(host)s, %(lease)s, now() + make_interval(secs => %(seconds)s)
    FROM evalledger.streams
    WHERE team = %(team)s AND open_for_host IS NOT NULL AND requested_at IS NOT NULL
      AND (%(run)s::text IS NULL OR stream = 'run/' || %(run)s)
      AND (%(can_execute)s OR state::json #>> '{request,opening,origin}' = 'imported')
      AND NOT EXISTS (
          SELECT FROM evalledger.leases WHERE team = %(team)s AND run = substr(stream, 5) AND until > now()
      )
    ORDER BY requested_at LIMIT 1
    ON CONFLICT (team, run) DO UPDATE SET host = excluded.host, lease = excluded.lease, until = excluded.until
    WHERE held.until <= now()
    RETURNING run
"""
_SILENT = """
    SELECT substr(stream, 5) AS run, requested_at IS NOT NULL AS requested, lease IS NOT NULL AS leased,
           open_for_host AS host, extract(epoch FROM now() - greatest(touched_at, until))::float8 AS seconds,
           coalesce((state::json ->> 'cancelRequested')::boolean, false) AS cancelled
    FROM evalledger.streams LEFT JOIN evalledger.leases ON leases.team = streams.team AND run = substr(stream, 5)
    WHERE streams.team = %s AND open_for_host IS NOT NULL AND (until IS NULL OR until <= now())
"""


def teams_waiting(database: Database) -> list[str]:
    with database.reading() as sql:
        sql.execute(
            "SELECT DISTINCT team FROM evalledger.streams WHERE open_for_host IS NOT NULL AND requested_at IS NOT NULL"
        )
        return [row["team"] for row in sql]


def claim(plane: ControlPlane, host: str, asked: ClaimRequest, seconds: float) -> Claim | None:
    """The oldest request that no live worker holds."""
    values = dict(asked) | {"team": plane.team, "host": host, "seconds": seconds}
    while True:
        with plane.admission.database.transaction() as sql:
            again = sql.execute(
                "SELECT run FROM evalledger.leases WHERE team = %(team)s AND host = %(host)s AND lease = %(lease)s",
                values,
            ).fetchone()
            if (taken := again or sql.execute(_TAKE, values).fetchone()) is None:
                return None
        run = taken["run"]
        if (state := runs.state_of(plane, run)) and state.request:
            if again and state.host == host:
                pass
            elif state.assignments >= MAX_ASSIGNMENTS:
                runs.abandon(plane, run, "too_many_takeovers")
            else:
                runs.assign(plane, run, host)
            if renew(plane, host, run, asked.lease, seconds).held:
                return Claim(run=run, workflow=state.workflow, request=state.request)
        release(plane, host, run, asked.lease)


def renew(plane: ControlPlane, host: str, run: str, lease: str, seconds: float) -> Lease:
    """A host's own run, which nobody requested, gets its lease by first renewing it.

    So does an id that is no run at all, which lets hosts take turns at something.
    """
    state = runs.state_of(plane, run)
    if state and (state.closed or state.host != host):
        return Lease(held=False, cancel_requested=False)
    with plane.admission.database.transaction() as sql:
        sql.execute(
            """
            INSERT INTO evalledger.leases AS held VALUES (%s, %s, %s, %s, now() + make_interval(secs => %s))
            ON CONFLICT (team, run) DO UPDATE SET host = excluded.host, lease = excluded.lease, until = excluded.until
            WHERE (held.host, held.lease) = (excluded.host, excluded.lease) OR (%s AND held.until <= now())
            """,
            [plane.team, run, host, lease, seconds, state is None],
        )
        return Lease(held=sql.rowcount == 1, cancel_requested=bool(state and state.cancel_requested))


def release(plane: ControlPlane, host: str, run: str, lease: str) -> None:
    with plane.admission.database.transaction() as sql:
        sql.execute(
            "DELETE FROM evalledger.leases WHERE (team, run, host, lease) = (%s, %s, %s, %s)",
            [plane.team, run, host, lease],
        )


def extend_all(database: Database, seconds: float) -> None:
    """When a server starts: no host could renew while it was down."""
    with database.transaction() as sql:
        sql.execute(
            "UPDATE evalledger.leases SET until = greatest(until, now() + make_interval(secs => %s))", [seconds]
        )


@contextmanager
def attending(plane: ControlPlane, run: str) -> Iterator[None]:
    """In place of a lease, for a command with its own connection to the database. It lasts as long as that does."""
    with plane.admission.database.lock(f"{plane.team}/{run_stream(run)}"):
        yield


def abandon_unattended(plane: ControlPlane, local_host: str | None = None) -> None:
    """Closes what no host will finish. The runs of `local_host` need no waiting: their lock would be held."""
    database = plane.admission.database
    with database.transaction() as sql:
        silent = sql.execute(_SILENT, [plane.team]).fetchall()
        sql.execute(
            """
            DELETE FROM evalledger.leases WHERE team = %s AND until < now() - make_interval(secs => %s) AND NOT EXISTS (
                SELECT FROM evalledger.streams
                WHERE team = leases.team AND stream = 'run/' || run AND open_for_host IS NOT NULL
            )
            """,
            [plane.team, SILENT_HOST_SECONDS],
        )
    for found in silent:
        if found["requested"]:
            if found["cancelled"] or found["seconds"] > UNCLAIMED_SECONDS:
                runs.abandon(plane, found["run"], "cancelled" if found["cancelled"] else "not_claimed")
        elif (found["host"] == local_host and not found["leased"]) or found["seconds"] > SILENT_HOST_SECONDS:
            with database.lock(f"{plane.team}/{run_stream(found['run'])}", wait=False) as unattended:
                if unattended:
                    runs.abandon(plane, found["run"], "host_lost")
