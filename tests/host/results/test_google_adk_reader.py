"""Reads results of ADK 2.17.1 and 1.18.0. Australia is wrong, the judge raised on Peru, and the agent on Chad."""

import json

import pytest

from tests.host.results.support import read, read_with_answers, refusal
from tests.support.paths import FIXTURES, write

RESULTS = FIXTURES / "results" / "google_adk"
CAPITALS = RESULTS / "capitals.evalset_result.json"
QUOTED = [RESULTS / f"quoted_{case}.evalset_result.json" for case in ("france", "australia")]


def by_name(*paths):
    """Returns each case's row and answer."""
    pairs = [(row, json.loads(answer)) for row, answer in read_with_answers(*paths)[1]]
    return {answer["label"]: (row, answer) for row, answer in pairs}


def case_named(name):
    return next(case for case in json.loads(CAPITALS.read_text())["eval_case_results"] if case["eval_id"] == name)


def result_of(*cases):
    return write("result.json", json.dumps({"eval_case_results": cases}))


def row_of(case):
    return read(result_of(case))[1][0]


def test_a_final_status_hides_neither_a_judge_nor_an_agent_that_raised():
    cases = by_name(CAPITALS)

    assert {name: (case_named(name)["final_eval_status"], row.outcome) for name, (row, _) in cases.items()} == {
        "france": (1, "passed"),
        "australia": (2, "failed"),
        "peru": (1, "unscored"),
        "two_turns": (1, "unscored"),
        "chad": (2, "errored"),
    }
    assert "the model refused the request" in cases["chad"][1]["detail"]
    assert read(CAPITALS)[0].planned is None


def test_a_mean_that_leaves_out_a_turn_has_no_value():
    row, answer = by_name(CAPITALS)["two_turns"]

    assert row.scores["final_response_match_v2"].value is None
    assert answer["detail"] == "final_response_match_v2: ADK did not evaluate turn 2"


def test_a_metric_of_the_whole_conversation_needs_only_its_last_turn():
    case = json.loads(
        json.dumps(case_named("two_turns")).replace("final_response_match_v2", "multi_turn_task_success_v1")
    )
    assert row_of(case).outcome == "unscored"

    case["eval_metric_result_per_invocation"].reverse()
    assert row_of(case).outcome == "passed"


def test_a_rubric_without_a_score_keeps_its_row_from_passing():
    case = case_named("france")
    rubrics = [{"rubric_id": "polite", "score": 1.0}, {"rubric_id": "short", "score": None}]
    case["eval_metric_result_per_invocation"][0]["eval_metric_results"][1]["details"]["rubric_scores"] = rubrics

    assert row_of(case).outcome == "unscored"


def test_a_turn_that_ended_on_a_models_error_is_errored():
    case = case_named("france")
    case["session_details"]["events"][-1] |= {"content": None, "error_code": "RESOURCE_EXHAUSTED"}

    assert row_of(case).outcome == "errored"


def test_an_agent_that_raised_is_errored_even_without_its_session():
    assert row_of(case_named("chad") | {"session_details": None}).outcome == "errored"


def test_an_informational_metric_has_a_value_and_cannot_pass_a_row():
    case = case_named("france")
    del case["overall_eval_metric_results"][:2]
    row = row_of(case)

    assert (row.outcome, row.scores["token_usage_v1"].value, row.scores["token_usage_v1"].passed) == (
        "unscored",
        "17",
        None,
    )


def test_a_row_has_its_messages_tokens_and_latency_and_no_cost():
    row, answer = by_name(CAPITALS)["australia"]

    assert (answer["input"], answer["output"], answer["expected_output"]) == (
        "What is the capital of Australia?",
        "Sydney",
        "Canberra",
    )
    assert (row.input_tokens, row.output_tokens, row.latency_ms, row.cost_usd) == (12, 5, 2215, None)


def test_camel_case_gives_the_same_rows():
    assert read(RESULTS / "camel_case.json")[1] == read(CAPITALS)[1]


def test_an_older_versions_quoted_files_are_one_run_of_the_same_cases():
    old, new = by_name(*QUOTED), by_name(CAPITALS)

    assert [(row.outcome, row.input_tokens) for row, _ in old.values()] == [("passed", 12), ("failed", 12)]
    assert all(
        (row.case, row.definition) == (new[name][0].case, new[name][0].definition) for name, (row, _) in old.items()
    )


@pytest.mark.parametrize("padding", range(0, 14, 3))
def test_a_quoted_file_is_read_whole_wherever_a_block_ends(padding):
    case = case_named("france")
    text = "x" * padding + '\N{GRINNING FACE}"' * 20_000
    case["eval_metric_result_per_invocation"][0]["actual_invocation"]["final_response"]["parts"][0]["text"] = text
    quoted = json.dumps(json.dumps({"eval_case_results": [case]}, ensure_ascii=False))

    assert by_name(write("quoted.json", f"\ufeff\r\n{quoted}\r\n"))["france"][1]["output"] == text


def test_a_simulated_users_later_turns_are_no_part_of_the_case():
    case = case_named("two_turns")
    for turn in case["eval_metric_result_per_invocation"]:
        turn["expected_invocation"] = None
    before = row_of(case)
    case["eval_metric_result_per_invocation"].pop()

    assert row_of(case).definition == before.definition


def test_another_threshold_is_another_grader():
    case = case_named("france")
    case["overall_eval_metric_results"][0]["threshold"] = 0.1

    assert row_of(case).grader != row_of(case_named("france")).grader


def test_a_repeated_case_is_a_further_trial_unless_it_is_a_copy():
    case = case_named("france")

    assert [row.trial for row in read(result_of(case, case | {"repetition_index": 1}))[1]] == [1, 2]
    assert refusal(result_of(case, case)).code == "duplicate_result"


def test_two_runs_of_the_history_folder_are_not_taken_for_one():
    assert refusal(CAPITALS, QUOTED[0]).code == "duplicate_result"


@pytest.mark.parametrize(("path", "cut"), [(CAPITALS, 500), (QUOTED[0], 500), (QUOTED[0], 1)])
def test_a_file_that_is_cut_off_is_refused(path, cut):
    assert refusal(write("cut.json", path.read_bytes()[:-cut])).code == "truncated_result"


def test_an_unknown_status_is_refused():
    assert "final_eval_status" in str(refusal(result_of(case_named("france") | {"final_eval_status": 9})))


def test_an_eval_set_is_refused_with_the_place_of_its_results():
    assert ".adk/eval_history" in str(refusal(write("set.json", '{"eval_set_id": "capitals", "eval_cases": []}')))
