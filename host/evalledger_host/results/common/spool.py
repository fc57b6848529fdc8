"""Holds a run's rows in a temporary SQLite file, which sorts them into their recorded order in constant memory."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from evalledger_host.results.common.native import NativeRow, traces_in
from evalledger_host.results.common.rows import (
    RowDrafter,
    SortedRow,
    as_unscored_replay,
    draft_of,
    encode_draft,
    in_subvariant,
    json_digest,
)
from evalledger_host.results.common.tags import MAX_KEYS, run_keys, tags_of, wanted_keys, with_unknown_keys
from evalledger_kernel.events.lifecycle import case_digests
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.rows import MAX_VARIANTS, Row

_MAX_SCORES_COUNTED = 10_000
_BATCH_BYTES = 1 << 20
_INSERTS = {
    "keys": "INSERT INTO keys VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
    "identities": "INSERT INTO identities VALUES (?, ?, ?)",
    "rows": "INSERT INTO rows VALUES (?, ?, ?)",
    "traces": "INSERT INTO traces VALUES (?, ?, ?)",
    "may_lack_tags": "INSERT INTO may_lack_tags VALUES (?)",
}


class _PlacedRow(NamedTuple):
    """A sorted row, with its place in the spool and the digests that it was sorted by."""

    place: int
    digests: str
    cached: bool
    row: SortedRow


def too_many_variants() -> BadInputError:
    return BadInputError("too_large", f"a run may have {MAX_VARIANTS:,} variants; split it into several runs")


class RowSpool:
    """Collects a run's rows, and yields them in their recorded order, each beside its unsalted answer."""

    def __init__(self, database: sqlite3.Connection, max_rows: int, tag_keys: Iterable[str]) -> None:
        self._database = database
        self._max_rows = max_rows
        self._wanted_keys = wanted_keys(tag_keys)
        self._drafter = RowDrafter()
        # The records that are not yet in the database, by their table.
        self._batch: defaultdict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._batch_bytes = 0
        self._variants: set[str] = set()
        self._has_a_cached_row = False
        self._run_keys: set[str] = set()
        self.rows_by_score: Counter[str] = Counter()
        self.size = 0
        self._file_index = 0
        self.has_a_failure = False
        self.first_error = ""
        self.trials: int | None = None
        database.executescript(
            """
            PRAGMA journal_mode = OFF;
            PRAGMA cache_size = -32000;
            CREATE TABLE keys (
                place INTEGER PRIMARY KEY, digests TEXT, twin_key TEXT, trial_order INTEGER, file INTEGER,
                cached INTEGER, variant TEXT, subvariant
            );
            CREATE TABLE identities (of_case TEXT, of_trial TEXT, file INTEGER);
            CREATE TABLE rows (place INTEGER PRIMARY KEY, draft BLOB, answer BLOB);
            CREATE TABLE traces (place INTEGER PRIMARY KEY, own TEXT, traces TEXT);
            CREATE TABLE may_lack_tags (place INTEGER PRIMARY KEY);
            """
        )

    def _count_variant(self, variant: str) -> None:
        self._variants.add(variant)
        if len(self._variants) > MAX_VARIANTS:
            raise too_many_variants()

    def add(self, native: NativeRow) -> None:
        """Takes one row. Raises if that takes the run past a limit."""
        place = self.size
        if place == self._max_rows:
            raise BadInputError("too_large", f"a run may have {self._max_rows:,} rows")
        fields, answer = self._drafter.draft(native, place, tags_of(native, self._wanted_keys))
        draft = encode_draft(fields)
        variant = fields["variant"]
        self._count_variant(variant)
        digests = fields["case"] + variant + fields["definition"]  # As `case_digests` gives for the whole row.
        order = (digests, native.twin_key, native.trial_order)
        self._batch["keys"].append((place, *order, self._file_index, int(native.cached), variant, native.subvariant))
        self._batch["rows"].append((place, draft, answer))
        if native.identity:
            case, trial = native.identity
            identity = (json_digest(case), None if trial is None else json_digest(trial), self._file_index)
            self._batch["identities"].append(identity)
        if native.may_lack_tags:
            self._batch["may_lack_tags"].append((place,))
        if native.traceparent and (traces := traces_in(native.traceparent)):
            self._batch["traces"].append((place, traces[-1], " ".join(traces)))
        self._count(native, fields["scores"])
        self._batch_bytes += len(draft) + len(answer) + len(native.twin_key)
        if self._batch_bytes >= _BATCH_BYTES:
            self._store_batch()

    def _count(self, native: NativeRow, scores: dict[str, Any]) -> None:
        """Adds a row, whose draft has these scores, to what is known of the run as a whole."""
        self.size += 1
        self._has_a_cached_row |= native.cached
        if native.run_tags and len(self._run_keys) <= MAX_KEYS:
            self._run_keys |= run_keys(native)
        if native.outcome == "errored" or native.failed_by_exception:
            self.first_error = self.first_error or (native.detail or "no reason was given")[:2_000]
        self.has_a_failure |= native.outcome == "failed"
        for name, score in scores.items():
            self.has_a_failure |= score["passed"] is False
            if name in self.rows_by_score or len(self.rows_by_score) < _MAX_SCORES_COUNTED:
                self.rows_by_score[name] += 1

    def _store_batch(self) -> None:
        for table, records in self._batch.items():
            self._database.executemany(_INSERTS[table], records)
        self._batch.clear()
        self._batch_bytes = 0

    def end_file(self) -> None:
        """Notes that the rows that follow are from the next file."""
        self._file_index += 1

    def sort(self) -> None:
        """Sorts the rows, once and for all the queries below. Call it after the last row has been added."""
        self._store_batch()
        self._database.execute("CREATE INDEX recorded_order ON keys (digests, twin_key, trial_order)")

    def file_with_duplicate_row(self) -> int | None:
        """Returns the index of a file that repeats a row, or None.

        A case that is in two files, or a trial that is twice in one, would stand in for one that never ran.
        """
        found = self._database.execute(
            """
            SELECT max(file) FROM keys WHERE trial_order IS NOT NULL GROUP BY digests
            HAVING min(file) < max(file) OR count(DISTINCT trial_order || ' ' || twin_key) < count(*)
            UNION ALL
            SELECT max(file) FROM identities GROUP BY of_case
            HAVING min(file) < max(file) OR count(DISTINCT of_trial) < count(of_trial)
            LIMIT 1
            """
        ).fetchone()
        return found[0] if found else None

    def traces_by_row(self) -> Iterator[tuple[int, list[str]]]:
        """Yields the index and the traces of each row that has any. A trace that two rows claim belongs to neither."""
        found = self._database.execute("SELECT min(place), min(traces) FROM traces GROUP BY own HAVING count(*) = 1")
        return ((place, traces.split()) for place, traces in found)

    def count_cases(self) -> int:
        return int(self._database.execute("SELECT count(DISTINCT digests) FROM keys").fetchone()[0])

    def _in_order(self) -> Iterator[_PlacedRow]:
        """Numbers the sorted rows. One that cannot be a further trial of the row before it starts a new twin."""
        last_digests = last_twin_key = None
        twin = trial = 0
        in_order = """
            SELECT place, digests, twin_key, cached, draft, answer
            FROM keys INDEXED BY recorded_order CROSS JOIN rows USING (place)
            ORDER BY digests, twin_key, trial_order, keys.place
        """
        for place, digests, twin_key, cached, draft, answer in self._database.execute(in_order):
            if digests != last_digests:
                twin, trial = 1, 1
            elif twin_key != last_twin_key or trial == self.trials:
                twin, trial = twin + 1, 1
            else:
                trial += 1
            last_digests, last_twin_key = digests, twin_key
            yield _PlacedRow(place, digests, bool(cached), SortedRow(draft, twin, trial, answer))

    def _row_at(self, place: int) -> tuple[Row, bytes]:
        draft, answer = self._database.execute("SELECT draft, answer FROM rows WHERE place = ?", [place]).fetchone()
        return SortedRow(draft, 1, 1, answer).row(), answer

    def _split(self, variant: str) -> None:
        """Makes each subvariant a variant of its own. Of numbered ones, the first stays the variant that it was."""
        query = "SELECT DISTINCT subvariant FROM keys WHERE variant = ? AND subvariant IS NOT NULL ORDER BY 1 LIMIT ?"
        subvariants = [subvariant for (subvariant,) in self._database.execute(query, [variant, MAX_VARIANTS + 1])]
        names = {
            subvariant: subvariant if isinstance(subvariant, str) else f"#{number}"
            for number, subvariant in enumerate(subvariants, 1)
        }
        for place, subvariant in self._database.execute(
            "SELECT place, subvariant FROM keys WHERE variant = ?", [variant]
        ):
            if subvariant in names and names[subvariant] != "#1":
                row, answer = in_subvariant(*self._row_at(place), names[subvariant])
                self._count_variant(row.variant)
                self._replace(place, row, answer)
                self._database.execute("UPDATE keys SET digests = ? WHERE place = ?", [case_digests(row), place])

    def split_variants(self) -> None:
        """Splits each variant in which one case was answered under several subvariants, so that none are pooled."""
        query = "SELECT DISTINCT variant FROM keys GROUP BY digests HAVING min(subvariant) < max(subvariant)"
        for (variant,) in self._database.execute(query).fetchall():
            self._split(variant)

    def _replace(self, place: int, row: Row, answer: bytes) -> None:
        self._database.execute("UPDATE rows SET draft = ?, answer = ? WHERE place = ?", (draft_of(row), answer, place))

    def mark_unknown_tags(self) -> None:
        """Marks as unknown, in each row that ended early, the tags that other rows recorded and it did not."""
        if not self._run_keys:
            return
        for (place,) in self._database.execute("SELECT place FROM may_lack_tags"):
            row, answer = self._row_at(place)
            tags = with_unknown_keys(row.tags or {}, self._run_keys)
            self._replace(place, row.model_copy(update={"tags": tags}), answer)

    def _unscore(self, place: int) -> None:
        self._replace(place, *as_unscored_replay(*self._row_at(place)))

    def unscore_replays(self) -> None:
        """Removes the grades of each case's cached trials. Where a case has no fresh trial, its first one counts."""
        if not self._has_a_cached_row:
            return
        for _, trials in groupby(self._in_order(), lambda trial: (trial.digests, trial.row.twin)):
            first_cached = None
            has_a_fresh_trial = False
            for trial in trials:
                if not trial.cached:
                    has_a_fresh_trial = True
                elif first_cached is None:
                    first_cached = trial
                else:
                    self._unscore(trial.place)
            if first_cached and has_a_fresh_trial:
                self._unscore(first_cached.place)

    def sorted_rows(self) -> Iterator[SortedRow]:
        """Yields the rows in their recorded order, still as text."""
        return (placed.row for placed in self._in_order())

    def __iter__(self) -> Iterator[tuple[Row, bytes]]:
        return ((one.row(), one.unsalted_answer) for one in self.sorted_rows())
