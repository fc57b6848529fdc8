"""Lists a bundle's rows and executions from temporary SQLite tables, so that memory does not grow with the run."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence

from evalledger_kernel.events.envelope import Event
from evalledger_kernel.facts import CLEAN_RANK, row_rank
from evalledger_kernel.grading.views import ExecutionFacts
from evalledger_schemas.events import MeasurementsProjected
from evalledger_schemas.passes import CostAdjusted, ExecutionBody, Stage
from evalledger_schemas.rows import Row

# Where an item sorts in its list. A page's cursor is that of its last item.
Place = tuple[int, ...]


class ExecutionTable:
    """The executions of one grading pass that have begun, by row and then by stage."""

    def __init__(self, database: sqlite3.Connection, stages: Sequence[Stage], events: Iterable[Event]) -> None:
        self._database = database
        self._stages = len(stages)
        database.execute("CREATE TABLE executions (row, stage, passed, facts, PRIMARY KEY (row, stage))")
        for event in events:
            if isinstance(body := event.body, ExecutionBody | CostAdjusted):
                facts = self.facts_of(body.row, body.stage).after(event)
                values = [body.row, body.stage, facts.has_passing_score(stages[body.stage]), facts.model_dump_json()]
                database.execute("REPLACE INTO executions VALUES (?, ?, ?, ?)", values)

    def facts_of(self, row: int, stage: int) -> ExecutionFacts:
        """Returns one execution's facts, which are empty if it has not begun."""
        query = "SELECT facts FROM executions WHERE row = ? AND stage = ?"
        found = self._database.execute(query, [row, stage]).fetchone()
        return ExecutionFacts.model_validate_json(found[0]) if found else ExecutionFacts()

    def page(self, after: Place | None, limit: int, with_passed: bool) -> list[tuple[Place, ExecutionFacts]]:
        query = """
            SELECT row, stage, facts FROM executions WHERE (row, stage) > (?, ?) AND (? OR NOT passed)
            ORDER BY row, stage LIMIT ?
        """
        found = self._database.execute(query, [*(after or (-1, 0)), with_passed, limit])
        return [((row, stage), ExecutionFacts.model_validate_json(facts)) for row, stage, facts in found]

    def rank_of(self, row: Row) -> int:
        """Returns a row's rank with this grading pass: it is clean only if every stage passed it too."""
        (passed,) = self._database.execute("SELECT total(passed) FROM executions WHERE row = ?", [row.index]).fetchone()
        if passed < self._stages:
            return 0
        return CLEAN_RANK if row.outcome == "unscored" else row_rank(row)


class RowTable:
    """The rows of one run, the worst by `rank_of` first, and then in the native files' order."""

    def __init__(self, database: sqlite3.Connection, events: Iterable[Event], rank_of: Callable[[Row], int]) -> None:
        self._database = database
        database.execute("CREATE TABLE rows (rank, native_index, seq, place, measurement)")
        for event in events:
            if isinstance(event.body, MeasurementsProjected):
                values = (
                    (rank_of(row), row.index, event.header.seq, place, row.model_dump_json())
                    for place, row in enumerate(event.body.rows)
                )
                database.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?)", values)
        database.execute("CREATE INDEX by_place ON rows (rank, native_index, seq, place)")
        database.execute("CREATE INDEX by_index ON rows (native_index)")

    def page(self, after: Place | None, limit: int, with_passed: bool) -> list[tuple[Place, Row]]:
        query = """
            SELECT * FROM rows WHERE (rank, native_index, seq, place) > (?, ?, ?, ?) AND rank <= ?
            ORDER BY rank, native_index, seq, place LIMIT ?
        """
        worst = CLEAN_RANK if with_passed else CLEAN_RANK - 1
        found = self._database.execute(query, [*(after or (-1, 0, 0, 0)), worst, limit])
        return [(tuple(place), Row.model_validate_json(measurement)) for *place, measurement in found]

    def by_index(self, index: int) -> Row | None:
        query = "SELECT measurement FROM rows WHERE native_index = ? ORDER BY rowid DESC"
        found = self._database.execute(query, [index]).fetchone()
        return Row.model_validate_json(found[0]) if found else None
