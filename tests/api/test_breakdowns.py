"""A run's totals by variant and by category, its grid of cases, and its rows of one case, variant or category."""

import pytest

from evalledger_api.operations.session import Session
from evalledger_kernel.canonical import digest
from evalledger_kernel.paging import all_items
from evalledger_kernel.tags import UNKNOWN, tag_fingerprint
from evalledger_schemas.errors import BadInputError
from tests.support.grading_driver import assertion, plan
from tests.support.streams import TIME, Stream, row

CASES = [
    {"output": "red apple", "model": "small", "category": "Fruit", "id": "a"},
    {"output": "green pear", "model": "small", "category": "fruit", "id": "b"},
    {"output": "red brick", "model": "small", "category": ["stone", "fruit"], "id": "c"},
    {"output": "blue sky", "model": "small", "id": "d"},
    {"output": "red apple", "model": "large", "category": "Fruit", "id": "a"},
    {"output": "red pear", "model": "large", "category": "fruit", "id": "b"},
    {"output": "red brick", "model": "large", "category": ["stone", "fruit"], "id": "c"},
]


def has(name, text):
    return assertion(name, "/output", "contains", value=text)


def counts(one):
    return one.counts.model_dump(exclude_defaults=True)


def totals(api, run, by, graded_by=None):
    found = all_items(api.breakdowns.totals, run, by=by, graded_by=graded_by, limit=2)
    return [(one.label or one.key, counts(one)) for one in found]


@pytest.fixture
def graded(grading_driver):
    """A run whose rows have no outcome of their own, and two grading passes of it."""
    grading_driver.save(has("red", "red"), has("with-p", "p"))
    grading_driver.answers(*CASES)
    return (
        grading_driver.run,
        grading_driver.grade(plan("red"))["passId"],
        grading_driver.grade(plan("red", "with-p"))["passId"],
    )


@pytest.mark.slow
def test_each_grading_pass_has_totals_and_a_grid_of_its_own(graded, ledger):
    (run, red, both), api = graded, ledger.api
    assert totals(api, run, "variant") == [("small", {"unscored": 4}), ("large", {"unscored": 3})]
    assert totals(api, run, "variant", red) == [("small", {"passed": 2, "failed": 2}), ("large", {"passed": 3})]
    assert totals(api, run, "category", red) == [
        ("none", {"failed": 1}),
        ("Fruit", {"passed": 5, "failed": 1}),
        ("stone", {"passed": 2}),
    ]
    assert totals(api, run, "category", both) == [
        ("stone", {"failed": 2}),
        ("none", {"failed": 1}),
        ("Fruit", {"passed": 3, "failed": 3}),
    ]

    grid = api.breakdowns.grid(run, graded_by=red, passed=False)
    cells = [
        (case.label, [counts(case.cells[one.key]) for one in grid.variants.items if one.key in case.cells])
        for case in grid.items
    ]
    assert cells == [("b", [{"failed": 1}, {"passed": 1}]), ("d", [{"failed": 1}])]
    assert [case.label for case in all_items(api.breakdowns.grid, run, graded_by=both, limit=3)] == list("cbda")
    stone = tag_fingerprint("stone")
    assert [case.label for case in api.breakdowns.grid(run, category=stone).items] == ["c"]
    assert [one.row.index for one in api.runs.rows(run, category=stone, graded_by=red).items] == [2, 6]

    viewer = Session(ledger.local.ledger, "default", permissions=frozenset({"evaluation.read"}))
    hidden = viewer.breakdowns.grid(run)
    assert {one.label for one in (*hidden.items, *hidden.variants.items, *viewer.breakdowns.totals(run).items)} == {
        None
    }


@pytest.mark.slow
def test_the_totals_are_the_same_however_the_events_were_batched(graded, ledger, monkeypatch):
    run, *passes = graded

    def everything():
        return [totals(ledger.api, run, by, one) for by in ("variant", "category") for one in (None, *passes)]

    expected = everything()
    for size in (1, 500):
        monkeypatch.setattr("evalledger_projections.projector._BATCH_EVENTS", size)
        ledger.projector.rebuild("default")
        assert everything() == expected


@pytest.fixture
def recorded(ledger):
    """Records a run of these rows, and returns its id."""

    def record(*rows):
        stream = Stream().sealed([one.model_copy(update={"index": index}) for index, one in enumerate(rows)])
        ledger.append(stream.upload(ledger).lines)
        return stream.run

    return record


def test_trials_errors_failed_scores_and_unknown_categories_are_counted_as_such(recorded, ledger):
    run = recorded(
        row("a", "P", tags={}),
        row("a", "E", trial=2, tags={}),
        row("b", "P", scores={"tone": ("0", False)}),
        row("c", "P", tags={}),
    )
    assert totals(ledger.api, run, "category") == [
        ("none", {"passed": 2, "errored": 1}),
        (UNKNOWN, {"passed": 1, "withFailedScore": 1}),
    ]
    cases = ledger.api.breakdowns.grid(run, passed=False).items
    assert [counts(cell) for case in cases for cell in case.cells.values()] == [
        {"passed": 1, "errored": 1},
        {"passed": 1, "withFailedScore": 1},
    ]
    assert [one.row.trial for one in ledger.api.runs.rows(run, case="a").items] == [2, 1]
    assert ledger.api.decisions.get(run).time == TIME


def test_the_grid_reaches_every_variant_with_the_cases_in_one_order(recorded, ledger):
    run = recorded(*(row(case, "PF"[(case, n) == ("b", 13)], variant=str(n)) for n in range(14) for case in "ab"))
    first = ledger.api.breakdowns.grid(run)
    second = ledger.api.breakdowns.grid(run, variant_cursor=first.variants.next)
    assert [[(case.row, len(case.cells)) for case in page.items] for page in (first, second)] == [
        [(1, 12), (0, 12)],
        [(1, 2), (0, 2)],
    ]
    assert [one.row.index for one in ledger.api.runs.rows(run, variant=digest(b"13")).items] == [27, 26]


def test_totals_by_a_grading_pass_that_the_run_lacks_are_refused(recorded, ledger):
    with pytest.raises(BadInputError, match="has no grading pass"):
        ledger.api.breakdowns.totals(recorded(row("a")), graded_by="0" * 32)
