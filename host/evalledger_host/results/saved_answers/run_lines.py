"""Reads the lines in which saved answers state their plan and their end.

    {"evalledger": {"planned": 2}}
    ...the rows...
    {"evalledger": {"finished": true}}   or   {"evalledger": {"error": "why it stopped"}}

Such a line may also hold any `run`, which is not read. It makes two runs with the same answers two different files.
"""

from collections.abc import Iterable, Iterator

from evalledger_host.results.common.native import NativeRun, malformed
from evalledger_host.results.common.table import TableRecord
from evalledger_schemas.base import MAX_SAFE_INTEGER

RUN_KEY = "evalledger"

_FORMS = f'a line with `{RUN_KEY}` holds only {{"planned": N}}, {{"finished": true}} or {{"error": "text"}}'
_UNFINISHED = f'the results state a plan, but do not end with {{"{RUN_KEY}": {{"finished": true}}}}'
_MAX_ERROR_CHARS = 4_000


class RunLines:
    """Sets apart the lines that speak of the whole run, and remembers what they say."""

    def __init__(self) -> None:
        self._has_plan_line = False
        self._planned: int | None = None
        self._rows = 0
        self._is_finished = False
        self._error: str | None = None

    def rows_of(self, records: Iterable[TableRecord]) -> Iterator[TableRecord]:
        """Yields the records that are rows."""
        for place, (where, record) in enumerate(records):
            if isinstance(record.get(RUN_KEY), dict):
                if len(record) > 1 or len(record[RUN_KEY].keys() - {"run"}) != 1:
                    raise malformed(where, _FORMS)
                self._note(where, record[RUN_KEY], is_first=place == 0)
            elif self._is_finished or self._error:
                raise malformed(where, "this row comes after the run's end; write each run to a file of its own")
            else:
                self._rows += 1
                yield where, record

    def _note(self, where: str, statement: object, is_first: bool) -> None:
        match statement:
            case {"planned": count} if count is None or (type(count) is int and 0 <= count <= MAX_SAFE_INTEGER):
                if not is_first:
                    raise malformed(where, "the plan must be the first line; write each run to a file of its own")
                self._has_plan_line, self._planned = True, count
            case {"finished": True}:
                self._is_finished = True
            case {"error": str(text)}:
                self._error = self._error or text.strip()[:_MAX_ERROR_CHARS] or "no reason was given"
            case _:
                raise malformed(where, _FORMS)

    def run(self) -> NativeRun:
        """Returns what the lines say, once every record has been read."""
        if self._error:
            explanation = f"the results say that the run stopped: {self._error}"
            return NativeRun("runner_error", "stated_error", planned=self._planned, variants=1, explanation=explanation)
        if self._has_plan_line and not self._is_finished:
            return NativeRun(
                "runner_error", "log_unfinished", planned=self._planned, variants=1, explanation=_UNFINISHED
            )
        return NativeRun(planned=self._planned, lost=max(0, (self._planned or 0) - self._rows), variants=1)
