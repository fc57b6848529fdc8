"""How many rows a whole DeepEval run gives, from the journal that was kept beside it.

Rows are counted test by test, so that one test's second row cannot stand in for another's vanished one.
"""

from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from evalledger_host.results.collect import MAX_ROWS
from evalledger_schemas.base import Count
from evalledger_schemas.rows import Plan

_MAX_LINE_BYTES = 1 << 20


def _tests_in(journal: Path) -> dict[int, Counter[str]] | None:
    note = TypeAdapter(tuple[str, str, Count])
    tests: dict[int, Counter[str]] = defaultdict(Counter)
    with journal.open("rb") as file:
        for line in iter(partial(file.readline, _MAX_LINE_BYTES), b""):
            try:
                what, test, count = note.validate_json(line)
            except ValidationError:
                return None
            if what not in ("collected", "asked", "passed_row", "failed_row", "failed") or len(tests) > MAX_ROWS:
                return None
            # A test's id holds its parameters, and can be long.
            tests[hash(test)][what] += count
    return tests


def plan_from(journal: Path) -> Plan:
    """Unknown where a module was skipped, or where nothing says how many more cases a loop had."""
    tests = _tests_in(journal)
    planned, lost, is_known = 0, 0, bool(tests)
    for notes in (tests or {}).values():
        rows = notes["passed_row"] + notes["failed_row"]
        broke = bool(notes["failed"] and not notes["failed_row"])
        planned += max(1, notes["asked"], rows + broke)
        lost += broke
        is_loop = rows > notes["asked"] and (not notes["collected"] or (rows > 1 and notes["failed"] > 0))
        is_known = is_known and not is_loop
    return Plan(evalledger_plan=1, planned=min(planned, MAX_ROWS + 1) if is_known else None, lost=lost)
