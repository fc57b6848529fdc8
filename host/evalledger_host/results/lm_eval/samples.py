"""Gathers the lines of a samples file by document. The file has every document under one filter before the next."""

import hashlib
import json
import math
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import groupby
from operator import itemgetter
from typing import Any

from evalledger_host.files import HashedFile
from evalledger_host.results.common.json_stream import open_json
from evalledger_host.results.common.native import number_text, parse
from evalledger_host.results.lm_eval.models import SampleLine

# A metric may have been averaged in single precision.
_TOLERANCE = 1e-4


class Samples:
    """The lines of one samples file, held in a temporary SQLite file, and what they show of their task.

    `hash` is worked out as lm-eval works out a task's. It finds the task, which no line names, and shows that the file
    is whole.
    """

    def __init__(self, file: HashedFile, database: sqlite3.Connection) -> None:
        self._database = database
        self.lines = 0
        self.filters: set[str] = set()
        self.metrics: set[str] = set()
        # The sum and the number of each `metric,filter`'s values. A value that is no number makes the sum NaN.
        self._totals: dict[str, tuple[float, int]] = {}
        task_hash = hashlib.sha256()
        database.executescript("PRAGMA journal_mode = OFF; CREATE TABLE lines (doc_id INTEGER, line TEXT);")
        with open_json(file) as stream:
            while stream.peek():
                value, where = stream.located_value()
                line = parse(SampleLine, value, where)
                task_hash.update((line.doc_hash + line.prompt_hash + line.target_hash).encode(errors="replace"))
                self._count(line, value)
                value.pop("arguments", None)  # The prompts, which are most of the file.
                database.execute("INSERT INTO lines VALUES (?, ?)", (line.doc_id, json.dumps(value)))
        database.execute("CREATE INDEX by_document ON lines (doc_id)")
        self.hash = task_hash.hexdigest()

    def _count(self, line: SampleLine, fields: dict[str, Any]) -> None:
        self.lines += 1
        self.metrics.update(line.metrics)
        if line.filter is None:
            return
        self.filters.add(line.filter)
        for metric in line.metrics:
            key, value = f"{metric},{line.filter}", fields.get(metric)
            total, count = self._totals.get(key, (0.0, 0))
            number = float(value) if isinstance(value, bool) else float(number_text(value) or "nan")
            self._totals[key] = (total + number, count + 1)

    def contradicts(self, means: Mapping[str, float]) -> bool:
        """Whether the lines give another mean than these. Another model's samples have the same hash, so this tells."""
        return any(
            not math.isclose(total / count, means[key], rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
            for key, (total, count) in self._totals.items()
            if key in means and not math.isnan(total)
        )

    def documents(self) -> Iterator[list[dict[str, Any]]]:
        """Yields each document's lines, in the file's order."""
        found = self._database.execute("SELECT doc_id, line FROM lines ORDER BY doc_id, rowid")
        for _, lines in groupby(found, itemgetter(0)):
            yield [json.loads(line) for _, line in lines]


@contextmanager
def open_samples(file: HashedFile) -> Iterator[Samples]:
    with closing(sqlite3.connect("")) as database:
        yield Samples(file, database)
