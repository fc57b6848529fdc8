"""The fixtures are runs of the harness of terminal-bench 0.2.18, with a stand-in for its Docker terminal."""

import json

import pytest

from tests.host.results.support import read, read_with_answers, refusal
from tests.support.paths import FIXTURES

RUNS = FIXTURES / "results" / "terminal-bench"


def files(run):
    return RUNS / run / "results.json", RUNS / run / "run_metadata.json"


def with_first_trial(tmp_path, **changes):
    document = json.loads(files("whole")[0].read_text())
    document["results"][0] |= changes
    (tmp_path / "results.json").write_text(json.dumps(document))
    return tmp_path / "results.json"


def test_attempts_are_trials_of_one_case():
    results, rows = read(*files("whole"))
    assert [(row.outcome, row.trial) for row in rows] == [("passed", 1), ("passed", 2), ("failed", 1), ("failed", 2)]
    assert (results.planned, results.has_gaps, len({row.case for row in rows})) == (4, False, 2)
    assert (rows[0].input_tokens, rows[0].output_tokens, rows[0].cost_usd) == (120, 30, None)
    assert rows[0].latency_ms > 0


def test_errors_of_the_agent_and_the_tests_are_not_failures_but_a_time_limit_is():
    _, pairs = read_with_answers(*files("faults"))
    found = {json.loads(answer)["label"]: row.outcome for row, answer in pairs}
    assert found == {"crash": "errored", "no-tests": "errored", "slow": "failed"}


def test_an_agent_that_counted_no_tokens_has_unknown_usage():
    assert {row.input_tokens for row in read(*files("faults"))[1] if row.outcome == "failed"} == {None}


@pytest.mark.parametrize(
    ("changes", "outcome"),
    [
        ({"parser_results": {}}, "unscored"),
        ({"is_resolved": None}, "errored"),
        ({"failure_mode": "unknown_agent_error"}, "errored"),
        ({"failure_mode": "a_new_mode"}, "errored"),
        ({"failure_mode": "agent_timeout"}, "passed"),
        ({"failure_mode": "UNSET", "parser_results": {"test_exists": "Passed "}}, "passed"),
    ],
)
def test_a_resolved_trial_passes_only_if_tests_ran_and_nothing_broke(tmp_path, changes, outcome):
    assert read(with_first_trial(tmp_path, **changes))[1][0].outcome == outcome


def test_the_trials_that_a_cut_off_run_never_reached_are_missing():
    results, rows = read(*reversed(files("cut-off")))
    assert (results.planned, [row.outcome for row in rows]) == (2, ["passed"])


def test_without_its_metadata_a_run_has_no_plan():
    assert read(files("cut-off")[0])[0].planned is None


def test_a_task_is_the_same_case_in_another_run():
    first, other = read(*files("whole"))[1][0], read(*files("cut-off"))[1][0]
    assert (first.case, first.variant, first.definition) == (other.case, other.variant, other.definition)


def test_a_trials_own_file_gives_the_same_row_and_cannot_count_twice():
    results, metadata = files("cut-off")
    (trial,) = RUNS.glob("cut-off/*/*/results.json")
    assert read(trial, metadata)[1] == read(results, metadata)[1]
    assert refusal(trial, results, metadata).code == "duplicate_result"


def test_files_of_two_runs_are_refused():
    assert "not from the same run" in str(refusal(files("whole")[0], files("cut-off")[1]))
    assert "not from the same run" in str(refusal(files("whole")[0], files("faults")[0]))
    assert "each describe a run" in str(refusal(*files("whole"), *files("faults")))


def test_metadata_alone_is_refused_with_the_file_to_add():
    assert "add its results.json" in str(refusal(files("whole")[1]))


def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path):
    for path in files("whole"):
        (tmp_path / path.name).write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read(*tmp_path.glob("*.json"))[1] == read(*files("whole"))[1]
