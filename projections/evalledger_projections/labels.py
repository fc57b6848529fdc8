"""Projects and lists the labels that people gave to rows. It has only the digest of a label's comment."""

from collections.abc import Sequence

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
        label text NOT NULL,
        PRIMARY KEY (team, run, position)
    );
    CREATE INDEX ON evalledger.view_labels (team, run, score, row_index);
"""


def view_of(body: LabelRecorded, time: str, position: int) -> LabelView:
    """Returns a recorded label as it is shown."""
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
            row = [team, id_of(event.header.stream), position, body.score.name, body.row, label]
            sql.execute("INSERT INTO evalledger.view_labels VALUES (%s, %s, %s, %s, %s, %s)", row)


def runs_labelled(sql: Sql, team: str, score: str) -> list[str]:
    """Lists the runs that have a label of this score, in the order of their first."""
    sql.execute(
        "SELECT run FROM evalledger.view_labels WHERE team = %s AND score = %s GROUP BY run ORDER BY min(position)",
        [team, score],
    )
    return [row["run"] for row in sql]


def of_run(sql: Sql, team: str, run: str, after: int, limit: int) -> list[LabelView]:
    """Lists a page of a run's labels, oldest first."""
    sql.execute(
        "SELECT label FROM evalledger.view_labels WHERE team = %s AND run = %s AND position > %s "
        "ORDER BY position LIMIT %s",
        [team, run, after, limit],
    )
    return [LabelView.model_validate_json(row["label"]) for row in sql]
