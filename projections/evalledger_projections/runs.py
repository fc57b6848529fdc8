"""Projects the kernel's facts about each run, and finds and lists runs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from psycopg.rows import DictRow
from psycopg.sql import SQL, Identifier, Placeholder
from psycopg.types.json import Jsonb

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.commands.runs import not_found
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.facts import RunFacts, apply_event, merge_measurements
from evalledger_projections import costs
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.events import MeasurementsProjected
from evalledger_schemas.releases import Tries
from evalledger_schemas.views import RunView

TABLE = """
    CREATE TABLE evalledger.view_runs (
        team text NOT NULL,
        run text COLLATE "C" NOT NULL,
        opened_at bigint NOT NULL,
        sealed_import text,
        facts text NOT NULL,
        kept_since text COLLATE "C",
        suite text NOT NULL,
        subject text,
        commit text COLLATE "C",
        branch text,
        started_at timestamptz NOT NULL,
        folded_name text NOT NULL,
        origin text NOT NULL,
        managed boolean NOT NULL,
        workflow text NOT NULL,
        sealed boolean NOT NULL,
        erased boolean NOT NULL,
        policy text COLLATE "C" NOT NULL,
        -- The verdict and its reasons' codes as they are while no key is revoked.
        verdict text NOT NULL,
        reasons text[] NOT NULL,
        -- Each host's last position: in the run and all of its later work, and in the part that its verdict rests on.
        signed jsonb NOT NULL,
        signed_for_verdict jsonb NOT NULL,
        hosts text[] NOT NULL,
        -- The other runs that its verdict rests on.
        baseline text COLLATE "C",
        calibration_runs text[] COLLATE "C" NOT NULL,
        PRIMARY KEY (team, run)
    );
    CREATE INDEX ON evalledger.view_runs (team, opened_at);
    CREATE INDEX ON evalledger.view_runs (team, sealed_import) WHERE sealed_import IS NOT NULL;
    CREATE INDEX ON evalledger.view_runs (team, suite, opened_at);
    CREATE INDEX ON evalledger.view_runs (team, subject);
    CREATE INDEX ON evalledger.view_runs (team, folded_name, opened_at);
    CREATE INDEX ON evalledger.view_runs (team, commit) WHERE commit IS NOT NULL;
    CREATE INDEX ON evalledger.view_runs (team, branch, opened_at) WHERE branch IS NOT NULL;
    CREATE INDEX ON evalledger.view_runs (team, kept_since) WHERE kept_since IS NOT NULL;
    CREATE INDEX ON evalledger.view_runs (team, verdict, opened_at);
    CREATE INDEX ON evalledger.view_runs (team, policy, opened_at);
    CREATE INDEX ON evalledger.view_runs (team, opened_at) WHERE managed;
    CREATE INDEX ON evalledger.view_runs USING gin (reasons);
    CREATE INDEX ON evalledger.view_runs USING gin (hosts);
"""


def _merged(events: Sequence[tuple[int, Event]]) -> Iterator[tuple[int, Event]]:
    """Yields the events, with each stretch of one stream's measurements merged into one, which is quicker to apply."""

    def kind(placed: tuple[int, Event]) -> object:
        position, event = placed
        return event.header.stream if isinstance(event.body, MeasurementsProjected) else position

    for same in (list(group) for _, group in groupby(events, kind)):
        yield same[-1][0], merge_measurements([event for _, event in same])


def opening_columns(team: str, facts: RunFacts, opened_at: int) -> dict[str, object]:
    """Returns the columns that a run's first event settles."""
    opened = facts.opened
    return {
        "team": team,
        "run": facts.run,
        "opened_at": opened_at,
        "suite": opened.suite,
        "subject": opened.subject,
        "commit": opened.source.commit if opened.source else None,
        "branch": opened.source.branch if opened.source else None,
        "started_at": facts.started_at,
        "folded_name": opened.name.casefold(),
        "origin": opened.origin,
        "managed": facts.request is not None,
        "workflow": facts.workflow,
    }


def changing_columns(facts: RunFacts) -> dict[str, object]:
    """Returns the columns that later events change."""
    is_resumable = facts.selected_pass and not (facts.abandoned or facts.request)
    can_expire = (facts.sealed or facts.abandoned) and not facts.erased
    gate = facts.current_verdict(None, None, ())
    decided = facts.decided if facts.sealed else None
    signed = facts.last_signed | facts.later_signed
    return {
        "sealed_import": facts.opened.import_key if facts.sealed or is_resumable else None,
        "facts": facts.model_dump_json(),
        "kept_since": facts.started_at if can_expire else None,
        "sealed": facts.sealed,
        "erased": facts.erased,
        "policy": facts.decided.policy if facts.decided else facts.opened.policy,
        "verdict": gate.verdict,
        "reasons": sorted({reason.code for reason in gate.reasons}),
        "signed": Jsonb(signed),
        "signed_for_verdict": Jsonb(signed if decided and decided.id else facts.last_signed),
        "hosts": sorted(signed),
        "baseline": decided.baseline if decided else None,
        "calibration_runs": decided.calibration_runs if decided else [],
    }


def _save(sql: Sql, team: str, runs: Sequence[RunFacts], first_seen: Mapping[str, int]) -> None:
    """Adds each run's row, or updates the row that it has."""
    if not runs:
        return
    rows = [opening_columns(team, facts, first_seen[facts.run]) | changing_columns(facts) for facts in runs]
    upsert = SQL("INSERT INTO evalledger.view_runs ({}) VALUES ({}) ON CONFLICT (team, run) DO UPDATE SET {}").format(
        SQL(", ").join(map(Identifier, rows[0])),
        SQL(", ").join(map(Placeholder, rows[0])),
        SQL(", ").join(SQL("{0} = excluded.{0}").format(Identifier(name)) for name in changing_columns(runs[0])),
    )
    sql.executemany(upsert, rows)


def apply(sql: Sql, team: str, events: Sequence[tuple[int, Event]]) -> list[RunFacts]:
    """Updates the runs that the events touch, and returns their facts."""
    ids = list({event.header.run for _, event in events if event.header.run})
    sql.execute("SELECT run, facts FROM evalledger.view_runs WHERE team = %s AND run = ANY(%s)", [team, ids])
    touched = {row["run"]: RunFacts.model_validate_json(row["facts"]) for row in sql}
    first_seen: dict[str, int] = {}
    for position, event in _merged(events):
        if run := event.header.run:
            touched[run] = apply_event(touched.get(run), event, position)
            first_seen.setdefault(run, position)
    _save(sql, team, list(touched.values()), first_seen)
    return list(touched.values())


def views_of(sql: Sql, team: str, keys: Keyring, selected: Sequence[DictRow]) -> list[RunView]:
    """Builds the views of the selected runs.

    A taint is worked out from `keys` at each read, so a revocation holds from the moment that it is admitted.
    """
    found = [RunFacts.model_validate_json(row["facts"]) for row in selected]
    totals = costs.of_runs(sql, team, [facts.run for facts in found])
    views = []
    for facts in found:
        calibration = [facts_of(sql, team, run) for run in facts.calibration_runs]
        views.append(facts.view(totals[facts.run], keys, facts_or_none(sql, team, facts.baseline), calibration))
    return views


def facts_of(sql: Sql, team: str, run: str) -> RunFacts:
    """Returns the facts of a run that is known to exist."""
    sql.execute("SELECT facts FROM evalledger.view_runs WHERE team = %s AND run = %s", [team, run])
    return RunFacts.model_validate_json(sql.fetchall()[0]["facts"])


def facts_or_none(sql: Sql, team: str, run: str | None) -> RunFacts | None:
    """Returns the facts of the run, or None if no run is given."""
    return facts_of(sql, team, run) if run else None


def of_subject(sql: Sql, team: str, subject: str) -> list[str]:
    """Lists the ids of a subject's runs, newest first."""
    sql.execute(
        "SELECT run FROM evalledger.view_runs WHERE team = %s AND subject = %s ORDER BY opened_at DESC", [team, subject]
    )
    return [row["run"] for row in sql]


def of_commit(sql: Sql, team: str, commit: str) -> list[str]:
    """Lists the ids of the runs that name a commit, whether or not their files were its own, newest first."""
    sql.execute(
        "SELECT run FROM evalledger.view_runs WHERE team = %s AND commit = %s ORDER BY opened_at DESC", [team, commit]
    )
    return [row["run"] for row in sql]


def of_whole_suite(sql: Sql, team: str, suite: str | None) -> list[str]:
    """Lists the executed runs of a suite that pins no subject apart from itself, newest first."""
    sql.execute(
        """
        SELECT run FROM evalledger.view_runs WHERE team = %s AND suite = %s AND subject IS NULL AND origin = 'executed'
        ORDER BY opened_at DESC
        """,
        [team, suite],
    )
    return [row["run"] for row in sql]


def opened_at(sql: Sql, team: str, run: str) -> int:
    """Returns the position of the run's first event."""
    sql.execute("SELECT opened_at FROM evalledger.view_runs WHERE team = %s AND run = %s", [team, run])
    return int(sql.fetchall()[0]["opened_at"])


def count_tries(
    sql: Sql, team: str, suite: str, subject: str | None = None, after: int = 0, before: int = 2**63 - 1
) -> Tries:
    """Counts the runs of a suite that began between two positions, and their repeated grading passes.

    The policy that they ran under does not matter, since any of them could be decided again.
    """
    sql.execute(
        """
        SELECT count(*) AS runs, coalesce(sum((
            SELECT greatest(count(*) - 1, 0) FROM evalledger.view_work
            WHERE team = own.team AND run = own.run AND starts_with(stream, 'pass/')
              AND state::json #>> '{plan,sample}' IS NULL
        )), 0)::bigint AS passes
        FROM evalledger.view_runs AS own
        WHERE team = %(team)s AND suite = %(suite)s AND opened_at > %(after)s AND opened_at < %(before)s
          AND (%(subject)s::text IS NULL OR subject = %(subject)s)
        """,
        {"team": team, "suite": suite, "subject": subject, "after": after, "before": before},
    )
    return Tries(**sql.fetchall()[0])


def unerased_before(sql: Sql, team: str, time: str) -> list[str]:
    """Returns the closed runs that started before then, and still have their content."""
    sql.execute("SELECT run FROM evalledger.view_runs WHERE team = %s AND kept_since < %s", [team, time])
    return [row["run"] for row in sql]


def sealed_import(sql: Sql, team: str, import_key: str, host: str) -> str | None:
    """Finds the run in which this host already imported the same files.

    Another host's does not count, since nothing shows that it read them honestly. A run that was stopped while it
    graded does count, and is to be resumed.
    """
    sql.execute(
        "SELECT facts FROM evalledger.view_runs WHERE team = %s AND sealed_import = %s ORDER BY opened_at",
        [team, import_key],
    )
    found = (RunFacts.model_validate_json(row["facts"]) for row in sql)
    return next((facts.run for facts in found if set(facts.last_signed) == {host}), None)


def find(sql: Sql, team: str, keys: Keyring, reference: str) -> RunView:
    """Finds a run by its id, a unique prefix of that, or `latest`."""
    found = []
    wanted = reference.lower()
    if wanted == "latest":
        sql.execute("SELECT facts FROM evalledger.view_runs WHERE team = %s ORDER BY opened_at DESC LIMIT 1", [team])
        found = views_of(sql, team, keys, sql.fetchall())
    elif re.fullmatch("[0-9a-f]{1,32}", wanted):
        sql.execute(
            "SELECT facts FROM evalledger.view_runs WHERE team = %s AND run >= %s AND run < %s LIMIT 2",
            [team, wanted, wanted + "g"],
        )
        found = views_of(sql, team, keys, sql.fetchall())
    if not found:
        raise not_found(reference)
    if len(found) > 1:
        raise BadInputError("run_ambiguous", f"several runs start with {reference!r}; give more of the id")
    return found[0]
