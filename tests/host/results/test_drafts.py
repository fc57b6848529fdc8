"""Drafting rows, and holding them in the spool until they are sorted."""

import sqlite3
from contextlib import closing
from fractions import Fraction

from evalledger_host.results.common import spool
from evalledger_host.results.common.native import NativeRow, NativeVariantParts
from evalledger_host.results.common.rows import draft_of, json_digest
from evalledger_kernel.canonical import canonical
from evalledger_kernel.events.lifecycle import case_digests
from evalledger_schemas.rows import Score


def spooled(*changes):
    """Returns the sorted rows of one passing trial for each of these changes."""
    with closing(sqlite3.connect("")) as database:
        rows = spool.RowSpool(database, 1_000, ())
        for number, change in enumerate(changes):
            rows.add(NativeRow(**{"input": number, "output": "yes", "outcome": "passed"} | change))
        rows.sort()
        return list(rows.sorted_rows())


def test_settings_that_python_holds_equal_keep_their_own_digests():
    settings = [1, 1.0, True, "1", 1]
    rows = [one.row() for one in spooled(*({"variant": one, "grader": {"threshold": one}} for one in settings))]
    rows.sort(key=lambda row: row.index)
    assert [row.variant for row in rows] == list(map(json_digest, settings))
    assert len({row.grader for row in rows}) == 4


def test_rows_from_many_batches_come_back_once_each_in_the_order_that_the_ledger_requires(monkeypatch):
    monkeypatch.setattr(spool, "_BATCH_BYTES", 2_000)
    rows = [one.row() for one in spooled(*({"name": "same", "variant": number % 3} for number in range(50)))]
    assert sorted(row.index for row in rows) == list(range(50))
    assert rows == sorted(rows, key=case_digests)


def test_a_cost_too_large_for_a_row_is_unknown():
    [one] = spooled({"prices": [Fraction(10**8)] * 10_000})
    assert (one.row().cost_usd, one.row().cost_complete) == (None, False)


def test_a_rows_text_is_canonical_whatever_its_scores_and_tags_are_named():
    names = ["variant", ',"variant":"', "z", "\uffff", "\U0001f600", "é", "a\\b", "\u2028"]
    scores = {name: Score(value="1", passed=True) for name in names}
    tags = {"topic": "billing", "language": "en", "tier": "gold"}
    parts = NativeVariantParts("model", "prompt", 0)
    [one] = spooled({"scores": scores, "configured_scores": names, "tags": tags, "variant_parts": parts})
    row = one.row()
    assert (set(row.scores), len(row.tags)) == (set(names), 3)
    assert one.json() == canonical(row.model_dump())
    assert draft_of(row) == one.draft
