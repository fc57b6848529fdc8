"""Projects and lists the result rows of each run. A row's label and answer stay in the content store."""

import json
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from psycopg.adapt import Buffer, PyFormat, Transformer
from psycopg.pq import Format
from psycopg.sql import SQL

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.facts import CLEAN_RANK, row_rank
from evalledger_kernel.tags import categories_of
from evalledger_schemas.events import MeasurementsProjected
from evalledger_schemas.rows import Row

# Where a row sorts: its rank, its native index, and its event's sequence number and its place in that event.
RowPlace = tuple[int, ...]

# The column `standing` holds the rank. The numbers stand for digests, so that rows are found and grouped quickly:
# `setting_number` is for the row's definition, twin and grader together.
# Keyed by the row's place in the stream, which no event can repeat, and not by anything that a host chose.
TABLE = """
    CREATE TABLE evalledger.view_rows (
        team text NOT NULL,
        run text NOT NULL,
        seq bigint NOT NULL,
        place integer NOT NULL,
        standing smallint NOT NULL,
        native_index bigint NOT NULL,
        outcome text NOT NULL,
        is_cached boolean NOT NULL,
        is_repeat boolean NOT NULL,
        position bigint NOT NULL,
        case_number bigint NOT NULL,
        variant_number bigint NOT NULL,
        setting_number bigint NOT NULL,
        measurement text NOT NULL,
        categories text[] NOT NULL,
        PRIMARY KEY (team, run, standing, native_index, seq, place)
    );
    CREATE INDEX ON evalledger.view_rows (case_number, team, position);
    CREATE INDEX ON evalledger.view_rows (team, run) WHERE is_repeat;
"""

_MATCHES = SQL("""
    (%(case)s::bigint IS NULL OR case_number = %(case)s)
    AND (%(variant)s::bigint IS NULL OR variant_number = %(variant)s)
    AND (%(category)s::text IS NULL OR %(category)s = ANY(categories))
""")


def key_number(key: str) -> int:
    """Returns a number that stands for a digest or a fingerprint: its last 60 bits."""
    return int(key[-15:], 16)


class RowFilter(NamedTuple):
    """The keys of the case, the variant and the category that rows must have. None allows any."""

    case: str | None
    variant: str | None
    category: str | None

    @property
    def values(self) -> dict[str, object]:
        """The parameters of `_MATCHES`."""
        case, variant = (key_number(key) if key else None for key in (self.case, self.variant))
        return {"case": case, "variant": variant, "category": self.category}


def case_columns(row: Row) -> tuple[int, int, int]:
    setting = key_number(row.definition) ^ key_number(row.grader or "0") ^ row.twin
    return key_number(row.case), key_number(row.variant), setting


def _text_array_encoder(sql: Sql) -> Callable[..., Buffer | None]:
    """Returns a function that encodes its arguments as a binary `text[]`.

    It has a cache, since an array takes as long to encode as the rest of a row, and rows share few sets of categories.
    """
    transformer = Transformer(sql)
    transformer.set_dumper_types([sql.adapters.types["text"].array_oid], Format.BINARY)
    return cache(lambda *texts: transformer.dump_sequence([list(texts)], [PyFormat.BINARY])[0])


def apply(sql: Sql, team: str, events: Sequence[tuple[int, Event]]) -> None:
    """Adds the rows that the events measure."""
    encode_categories = _text_array_encoder(sql)
    with sql.copy("COPY evalledger.view_rows FROM STDIN (FORMAT BINARY)") as copy:
        # In binary, a value that is already encoded is sent as its bytes.
        result_types = ["int2", "int8", "text", "bool", "bool"]
        copy.set_types(["text", "text", "int8", "int4", *result_types, *["int8"] * 4, "bytea", "bytea"])
        for position, event in events:
            if isinstance(event.body, MeasurementsProjected):
                for place, row in enumerate(event.body.rows):
                    where = (team, event.header.run, event.header.seq, place)
                    measurement = row.__pydantic_serializer__.to_json(row)
                    result = (row_rank(row), row.index, row.outcome, row.cached, row.trial > 1)
                    categories = encode_categories(*categories_of(row.tags))
                    copy.write_row((*where, *result, position, *case_columns(row), measurement, categories))


def _read_rows(sql: Sql) -> list[tuple[RowPlace, Row]]:
    return [
        ((row["standing"], row["native_index"], row["seq"], row["place"]), Row.model_validate_json(row["measurement"]))
        for row in sql
    ]


def of_run(
    sql: Sql, team: str, run: str, wanted: RowFilter, after: RowPlace | None, limit: int, with_passed: bool
) -> list[tuple[RowPlace, Row]]:
    """Lists a page of a run's rows, the worst first and then in the native files' order."""
    sql.execute(
        SQL("""
        SELECT standing, native_index, seq, place, measurement FROM evalledger.view_rows
        WHERE team = %(team)s AND run = %(run)s AND standing <= %(worst)s AND {}
          AND (standing, native_index, seq, place) > (%(rank)s, %(index)s, %(seq)s, %(place)s)
        ORDER BY standing, native_index, seq, place LIMIT %(limit)s
        """).format(_MATCHES),
        {
            "team": team,
            "run": run,
            "worst": CLEAN_RANK if with_passed else CLEAN_RANK - 1,
            "limit": limit,
            **dict(zip(("rank", "index", "seq", "place"), after or (-1, 0, 0, 0), strict=True)),
            **wanted.values,
        },
    )
    return _read_rows(sql)


def of_graded_run(
    sql: Sql,
    team: str,
    run: str,
    wanted: RowFilter,
    pass_id: str,
    stages: int,
    after: RowPlace | None,
    limit: int,
    with_passed: bool,
) -> list[tuple[RowPlace, Row]]:
    """Lists rows as `of_run` does, but a row is clean only if each of a grading pass's `stages` passed it too."""
    sql.execute(
        SQL("""
        SELECT * FROM (
            SELECT CASE WHEN graded.row_index IS NULL THEN 0 WHEN outcome = 'unscored' THEN %(clean)s
                ELSE standing END AS standing, native_index, seq, place, measurement
            FROM evalledger.view_rows LEFT JOIN (
                SELECT row_index FROM evalledger.view_executions WHERE team = %(team)s AND pass = %(pass)s AND passed
                GROUP BY row_index HAVING count(*) = %(stages)s
            ) AS graded ON graded.row_index = native_index
            WHERE team = %(team)s AND run = %(run)s AND {}
        ) AS listed
        WHERE standing <= %(worst)s AND ARRAY[standing, native_index, seq, place] > %(after)s::bigint[]
        ORDER BY standing, native_index, seq, place LIMIT %(limit)s
        """).format(_MATCHES),
        {
            "team": team,
            "run": run,
            "pass": pass_id,
            "stages": stages,
            "clean": CLEAN_RANK,
            "worst": CLEAN_RANK if with_passed else CLEAN_RANK - 1,
            "after": list(after or (-1,)),
            "limit": limit,
            **wanted.values,
        },
    )
    return _read_rows(sql)


def by_index(sql: Sql, team: str, run: str, indices: Sequence[int]) -> dict[int, Row]:
    """Returns the run's rows that have these native indices."""
    sql.execute(
        """
        SELECT native_index, measurement FROM evalledger.view_rows
        WHERE team = %s AND run = %s AND standing = ANY(%s) AND native_index = ANY(%s) ORDER BY seq, place
        """,
        [team, run, list(range(CLEAN_RANK + 1)), list(indices)],
    )
    return {row["native_index"]: Row.model_validate_json(row["measurement"]) for row in sql}


def have_score(sql: Sql, team: str, run: str, name: str, key: str) -> bool:
    """Says whether any of the run's rows has a score, under its name or its key.

    It searches each row's JSON as text, where only a score is an object that starts with `value`.
    """
    by_name, by_key = (json.dumps(one, ensure_ascii=False) + ':{"value":' for one in (name, key))
    sql.execute(
        """
        SELECT FROM evalledger.view_rows
        WHERE team = %s AND run = %s AND (strpos(measurement, %s) > 0 OR strpos(measurement, %s) > 0) LIMIT 1
        """,
        [team, run, by_name, by_key],
    )
    return bool(sql.fetchall())
