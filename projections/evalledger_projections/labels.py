"""Projects and lists the labels that people gave to rows. It has only the digest of a label's comment."""

from collections.abc import Sequence
from typing import NamedTuple

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.work import id_of
from evalledger_schemas.governance import LabelRecorded
from evalledger_schemas.releases import LabelView

TABLE = """
    CREATE TABLE evalledger.view_labels (
        team text NOT NULL,
        run text NOT NULL,
        position bigint NOT NULL,
        score text NOT NULL,
        row_index bigint NOT NULL,
        labeller text,
        label text NOT NULL,
        PRIMARY KEY (team, run, position)
    );
    CREATE INDEX ON evalledger.view_labels (team, run, score, row_index);
"""


class LabelFilter(NamedTuple):
    """Which of a run's labels to list. None stands for any."""

    score: str | None = None
    row: int | None = None


def view_of(body: LabelRecorded, time: str, position: int) -> LabelView:
    passed = body.score.passes(body.value)
    return LabelView(
        row=body.row,
        score=body.score.name,
        value=body.value,
        passed=passed,
        by=body.by,
        time=time,
        position=position,
        comment=body.comment,
    )


def apply(sql: Sql, team: str, events: Sequence[tuple[int, Event]]) -> None:
    """Adds the labels among the events."""
    for position, event in events:
        body = event.body
        if isinstance(body, LabelRecorded):
            label = view_of(body, event.header.time, position).model_dump_json()
            row = [team, id_of(event.header.stream), position, body.score.name, body.row, body.by, label]
            sql.execute("INSERT INTO evalledger.view_labels VALUES (%s, %s, %s, %s, %s, %s, %s)", row)


def runs_labelled(sql: Sql, team: str, score: str) -> list[str]:
    """Lists the runs that have a label of this score, in the order of their first."""
    sql.execute(
        "SELECT run FROM evalledger.view_labels WHERE team = %s AND score = %s GROUP BY run ORDER BY min(position)",
        [team, score],
    )
    return [row["run"] for row in sql]


def _listed(sql: Sql, where: str, arguments: dict[str, object]) -> list[LabelView]:
    """Lists the labels of a run that the end of a query selects, and marks those that were replaced."""
    sql.execute(
        f"""
        SELECT label, EXISTS (
            SELECT FROM evalledger.view_labels AS later
            WHERE (later.team, later.run, later.score, later.row_index) = (own.team, own.run, own.score, own.row_index)
              AND later.labeller IS NOT DISTINCT FROM own.labeller AND later.position > own.position
        ) AS replaced
        FROM evalledger.view_labels AS own WHERE team = %(team)s AND run = %(run)s AND {where}
        """,  # noqa: S608
        arguments,
    )
    return [LabelView.model_validate_json(row["label"]).model_copy(update={"replaced": row["replaced"]}) for row in sql]


def of_run(
    sql: Sql, team: str, run: str, wanted: LabelFilter, *, newest_first: bool, after: int | None, limit: int
) -> list[LabelView]:
    """Lists a page of a run's labels. `after` is the position of the last label on the page before."""
    beyond, direction = ("<", "DESC") if newest_first else (">", "ASC")
    where = f"""
        (%(score)s::text IS NULL OR score = %(score)s) AND (%(row)s::bigint IS NULL OR row_index = %(row)s)
        AND (%(after)s::bigint IS NULL OR position {beyond} %(after)s) ORDER BY position {direction} LIMIT %(limit)s
    """
    return _listed(sql, where, wanted._asdict() | {"team": team, "run": run, "after": after, "limit": limit})


def of_labeller(sql: Sql, team: str, run: str, score: str, row: int, labeller: str | None) -> list[LabelView]:
    """Lists the labels of one score that one person gave to one answer, oldest first."""
    where = "score = %(score)s AND row_index = %(row)s AND labeller IS NOT DISTINCT FROM %(labeller)s ORDER BY position"
    return _listed(sql, where, {"team": team, "run": run, "score": score, "row": row, "labeller": labeller})


def count_labelled(sql: Sql, team: str, run: str) -> dict[str, int]:
    """Counts the run's answers that have a label, by score."""
    sql.execute(
        "SELECT score, count(DISTINCT row_index) FROM evalledger.view_labels WHERE team = %s AND run = %s GROUP BY 1",
        [team, run],
    )
    return {row["score"]: row["count"] for row in sql}


def rows_labelled(sql: Sql, team: str, run: str, score: str) -> set[int]:
    """Returns the indices of the run's answers that have a label of this score."""
    sql.execute(
        "SELECT row_index FROM evalledger.view_labels WHERE team = %s AND run = %s AND score = %s", [team, run, score]
    )
    return {row["row_index"] for row in sql}
