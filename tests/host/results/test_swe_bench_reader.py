"""The fixtures are reports that `make_run_report` of swebench 5.0.2 wrote."""

import json

import pytest

from tests.host.results.support import read, read_with_answers, refusal
from tests.support.paths import FIXTURES

RUNS = FIXTURES / "results" / "swe-bench"
WHOLE = RUNS / "small.whole.json"


def outcomes(path):
    results, pairs = read_with_answers(path, origin="imported")
    return results, {json.loads(answer)["label"].removeprefix("acme__shop-"): row.outcome for row, answer in pairs}


def edited(path, **changes):
    path.write_text(json.dumps(json.loads(WHOLE.read_text()) | changes))
    return path


def test_an_empty_patch_fails_and_is_in_the_plan():
    results, found = outcomes(WHOLE)
    assert found == {"1": "passed", "2": "failed", "3": "failed"}
    assert (results.planned, results.has_gaps) == (3, False)


def test_a_broken_environment_a_blank_report_and_a_timeout_are_errors():
    assert outcomes(RUNS / "small.faults.json")[1] == {
        "1": "passed",
        "2": "errored",
        "3": "failed",
        "4": "errored",
        "5": "errored",
    }


def test_an_instance_with_no_prediction_is_missing():
    results, found = outcomes(RUNS / "small.cut-off.json")
    assert (results.planned, found) == (3, {"1": "passed", "2": "errored"})


def test_an_instance_is_the_same_case_in_another_run():
    first, other = read(WHOLE)[1][0], read(RUNS / "small.faults.json")[1][0]
    assert (first.case, first.variant, first.definition) == (other.case, other.variant, other.definition)


def test_shards_of_one_dataset_count_its_plan_once(tmp_path):
    only_resolved = {"unresolved_instances": 0, "unresolved_ids": [], "empty_patch_instances": 0, "empty_patch_ids": []}
    first = edited(tmp_path / "a.json", **only_resolved, incomplete_ids=["acme__shop-2", "acme__shop-3"])
    second = edited(tmp_path / "b.json", resolved_instances=0, resolved_ids=[], incomplete_ids=["acme__shop-1"])
    results, rows = read(first, second)
    assert (results.planned, len(rows)) == (3, 3)


def test_two_runs_of_the_same_instances_are_refused():
    assert refusal(WHOLE, RUNS / "small.cut-off.json").code == "duplicate_result"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"unresolved_ids": []}, "unresolved_instances is 1, but unresolved_ids lists 0"),
        ({"unresolved_ids": ["acme__shop-1"]}, "already has an outcome"),
        ({"total_instances": 2}, "more instances than total_instances"),
    ],
)
def test_a_report_that_contradicts_itself_is_refused(tmp_path, changes, cause):
    assert cause in str(refusal(edited(tmp_path / "report.json", **changes)))


def test_the_report_on_one_instance_is_refused_with_the_file_to_import(tmp_path):
    (tmp_path / "report.json").write_text('{"acme__shop-1": {"patch_is_None": false, "resolved": true}}')
    assert "MODEL.RUN_ID.json" in str(refusal(tmp_path / "report.json"))


def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path):
    (tmp_path / "report.json").write_text(WHOLE.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read(tmp_path / "report.json")[1] == read(WHOLE)[1]
