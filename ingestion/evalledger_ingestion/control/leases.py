"""Leases open runs, grading passes and decisions to hosts. Leases go by the database's clock.

A lease only decides when a run may be taken over. What keeps two workers from both recording it is the log: the
assignment shuts out a former host, and the chain shuts out a former process of the same host.
"""

from collections.abc import Collection

from evalledger_ingestion.control import runs, work
from evalledger_ingestion.control.writer import ControlWriter, WriteResult
from evalledger_ingestion.store.database import Database
from evalledger_kernel.commands.runs import SILENT_HOST_SECONDS, IdleWork, abandonment_cause
from evalledger_kernel.events.lifecycle import RunState, run_stream
from evalledger_kernel.events.work import DECISIONS, PASSES, WorkState, id_of, work_stream
from evalledger_schemas.api import Claim, ClaimRequest, Lease
from evalledger_schemas.grading import WorkClaim, WorkClaimRequest

# A run that is still open after this many workers took it probably kills them.
MAX_ASSIGNMENTS = 6

# A lease's `run` is the id of a run, a grading pass or a decision. Nobody could renew while the database was down, so
# every lease gets one more term from the database's start or, after a failover, from when this process last failed to
# reach it. That does not hold up a command that asks for its own work, which may have just started the database.
_LEASE_OLDEST = """
    INSERT INTO evalledger.leases AS held
    SELECT team, right(stream, 32), %(host)s, %(lease)s, now() + make_interval(secs => %(seconds)s)
    FROM evalledger.streams
    WHERE team = %(team)s AND open_for_host IS NOT NULL AND requested_at IS NOT NULL
      AND starts_with(stream, 'run/') = %(of_runs)s AND (%(only)s::text IS NULL OR right(stream, 32) = %(only)s)
      AND (%(can_execute)s OR state::json #>> '{request,opening,origin}' = 'imported')
      AND NOT EXISTS (
          SELECT FROM evalledger.leases WHERE team = %(team)s AND run = right(stream, 32) AND (
              until > now()
              OR %(only)s::text IS NULL
                 AND (%(was_away)s OR pg_postmaster_start_time() + make_interval(secs => %(seconds)s) > now())
          )
      )
    ORDER BY requested_at LIMIT 1
    ON CONFLICT (team, run) DO UPDATE SET host = excluded.host, lease = excluded.lease, until = excluded.until
    WHERE held.until <= now()
    RETURNING run
"""
_UNLEASED = """
    SELECT stream, requested_at IS NOT NULL AS requested, lease IS NOT NULL AS had_lease,
           open_for_host AS host, extract(epoch FROM now() - greatest(touched_at, until))::float8 AS seconds,
           coalesce((state::json ->> 'cancelRequested')::boolean, false) AS cancelled,
           state::json #>> '{opened,importKey}' IS NOT NULL AND state::json ->> 'selected' IS NOT NULL AS resumable
    FROM evalledger.streams LEFT JOIN evalledger.leases ON leases.team = streams.team AND run = right(stream, 32)
    WHERE streams.team = %s AND open_for_host IS NOT NULL AND (until IS NULL OR until <= now())
"""


def teams_waiting(database: Database) -> list[str]:
    """Returns the teams that have requested work that is still open."""
    query = "SELECT DISTINCT team FROM evalledger.streams WHERE open_for_host IS NOT NULL AND requested_at IS NOT NULL"
    return database.column(query)


def _stream_and_state(writer: ControlWriter, name: str) -> tuple[str, RunState | WorkState | None]:
    """Returns the stream and the state of the run, grading pass or decision with that id.

    A grading pass that the workflow pins goes with its run, and has no lease.
    """
    history = writer.history([run_stream(name), PASSES + name, DECISIONS + name])
    for stream, state in history.states.items():
        if isinstance(state, WorkState) and state.requested:
            return stream, state
    return run_stream(name), history.runs.get(name)


def _abandon(writer: ControlWriter, stream: str, cause: str) -> WriteResult:
    return work.abandon(writer, stream, cause) if work_stream(stream) else runs.abandon(writer, id_of(stream), cause)


def abandon_if_open(writer: ControlWriter, stream: str, cause: str) -> None:
    """Abandons the run, or the requested work, that has this stream. There may be none."""
    found, state = _stream_and_state(writer, id_of(stream))
    if state and found == stream:
        _abandon(writer, stream, cause)


def _lease_oldest(
    writer: ControlWriter, host: str, lease: str, seconds: float, **wanted: object
) -> tuple[str, RunState | WorkState] | tuple[None, None]:
    """Leases the oldest request that no live worker holds, assigns it to the host, and returns its stream and state."""
    values = wanted | {"team": writer.team, "host": host, "lease": lease, "seconds": seconds}
    values["was_away"] = writer.database.has_failed_within(seconds)
    while True:
        with writer.database.transaction() as sql:
            again = sql.execute(
                "SELECT run FROM evalledger.leases WHERE team = %(team)s AND host = %(host)s AND lease = %(lease)s",
                values,
            ).fetchone()
            taken = again or sql.execute(_LEASE_OLDEST, values).fetchone()
        if taken is None:
            return None, None
        name = taken["run"]
        stream, state = _stream_and_state(writer, name)
        if isinstance(state, WorkState) or (state and state.request):
            if again and state.host == host:
                pass  # The host is repeating a claim whose answer it did not get.
            elif state.assignments >= MAX_ASSIGNMENTS:
                _abandon(writer, stream, "too_many_takeovers")
            elif isinstance(state, WorkState):
                work.assign(writer, stream, host)
            else:
                runs.assign(writer, name, host)
            if renew(writer, host, name, lease, seconds).held:
                return stream, state
        release(writer, host, name, lease)


def claim(writer: ControlWriter, host: str, request: ClaimRequest, seconds: float) -> Claim | None:
    """Leases a queued run to the host, or returns None if none is waiting."""
    stream, state = _lease_oldest(
        writer, host, request.lease, seconds, of_runs=True, only=request.run, can_execute=request.can_execute
    )
    if stream and isinstance(state, RunState) and state.request:
        return Claim(run=id_of(stream), workflow=state.workflow, request=state.request)
    return None


def claim_work(writer: ControlWriter, host: str, request: WorkClaimRequest, seconds: float) -> WorkClaim | None:
    """Leases a queued grading pass or decision to the host, or returns None if none is waiting."""
    stream, state = _lease_oldest(
        writer, host, request.lease, seconds, of_runs=False, only=request.work, can_execute=True
    )
    if stream and isinstance(state, WorkState):
        return WorkClaim(stream=stream, run=state.run, workflow=state.workflow)
    return None


def renew(writer: ControlWriter, host: str, run: str, lease: str, seconds: float) -> Lease:
    """Extends a lease, and says whether the host holds it and whether it should cancel.

    A host's own run, which nobody requested, gets its lease by first renewing it. So does an id that names nothing,
    which hosts use as a lock.
    """
    _, state = _stream_and_state(writer, run)
    if state and (state.closed or state.host != host):
        return Lease(held=False, cancel_requested=False)
    may_take_expired = state is None or (isinstance(state, RunState) and not state.request)
    statement = """
        INSERT INTO evalledger.leases AS held VALUES (%s, %s, %s, %s, now() + make_interval(secs => %s))
        ON CONFLICT (team, run) DO UPDATE SET host = excluded.host, lease = excluded.lease, until = excluded.until
        WHERE (held.host, held.lease) = (excluded.host, excluded.lease) OR (%s AND held.until <= now())
    """
    with writer.database.transaction() as sql:
        renewed = sql.execute(statement, [writer.team, run, host, lease, seconds, may_take_expired]).rowcount
    return Lease(held=renewed == 1, cancel_requested=bool(state and state.cancel_requested))


def release(writer: ControlWriter, host: str, run: str, lease: str) -> None:
    """Ends a lease, if the host still holds it."""
    statement = "DELETE FROM evalledger.leases WHERE (team, run, host, lease) = (%s, %s, %s, %s)"
    with writer.database.transaction() as sql:
        sql.execute(statement, [writer.team, run, host, lease])


def extend_all(database: Database, seconds: float) -> None:
    """Gives every lease at least that long. A server does this as it starts, since no host could renew meanwhile."""
    statement = "UPDATE evalledger.leases SET until = greatest(until, now() + make_interval(secs => %s))"
    database.execute(statement, [seconds])


def abandon_unattended(writer: ControlWriter, local_host: str | None = None, attended: Collection[str] = ()) -> None:
    """Abandons the runs and work that no host will finish, but never a run that the caller knows to be `attended`."""
    with writer.database.transaction() as sql:
        unleased = [IdleWork(**row) for row in sql.execute(_UNLEASED, [writer.team])]
        sql.execute(
            """
            DELETE FROM evalledger.leases WHERE team = %s AND until < now() - make_interval(secs => %s) AND NOT EXISTS (
                SELECT FROM evalledger.streams
                WHERE team = leases.team AND right(stream, 32) = run AND open_for_host IS NOT NULL
            )
            """,
            [writer.team, SILENT_HOST_SECONDS],
        )
    for idle in unleased:
        if cause := abandonment_cause(idle, local_host, id_of(idle.stream) in attended):
            _abandon(writer, idle.stream, cause)
