"""The fixtures are jobs that `harbor run` 0.26.0 wrote, with a custom agent, verifier and environment."""

import json

import pytest

from tests.host.results.support import read, read_with_answers, refusal
from tests.support.paths import FIXTURES

RUNS = FIXTURES / "results" / "harbor"


def files(job):
    return [RUNS / job / "result.json", *sorted(RUNS.glob(f"{job}/*/result.json"))]


def outcomes(job, **settings):
    _, pairs = read_with_answers(*files(job), **settings)
    return {json.loads(answer)["label"]: row.outcome for row, answer in pairs}


def edited(source, path, **changes):
    path.write_text(json.dumps(json.loads(source.read_text()) | changes))
    return path


def passing_trial_with(tmp_path, **changes):
    return read(edited(files("whole")[1], tmp_path / "result.json", **changes))[1][0]


def test_attempts_are_trials_of_one_case():
    results, rows = read(*files("whole"))
    assert [(row.outcome, row.trial) for row in rows] == [("passed", 1), ("passed", 2), ("failed", 1), ("failed", 2)]
    assert (results.status, results.planned, results.has_gaps) == ("succeeded", 4, False)
    first = rows[0]
    assert (first.input_tokens, first.output_tokens, first.cost_usd, first.cost_complete) == (120, 30, "0.002", True)
    assert (first.scores["reward"].value, first.latency_ms > 0) == ("1", True)


def test_errors_of_the_agent_and_the_verifier_are_not_failures_but_a_time_limit_is():
    assert outcomes("faults") == {"crash": "errored", "no-reward": "errored", "partly": "failed", "slow": "failed"}


@pytest.mark.parametrize(
    ("settings", "outcome"),
    [({"pass_at": "0.5"}, "passed"), ({"scorer": "style"}, "passed"), ({"scorer": "stlye"}, "unscored")],
)
def test_the_scorer_and_the_pass_mark_decide(settings, outcome):
    assert outcomes("faults", **settings)["partly"] == outcome


@pytest.mark.parametrize(
    ("changes", "outcome"),
    [
        ({"exception_info": {"exception_type": "NonZeroAgentExitCodeError"}}, "errored"),
        ({"exception_info": {"exception_type": "AgentTimeoutError"}}, "passed"),
        ({"exception_info": {"exception_type": "AgentTimeoutError"}, "reward_valid": False}, "errored"),
        ({"step_results": [{"exception_info": {"exception_type": "VerifierTimeoutError"}}]}, "errored"),
        ({"verifier_result": None}, "unscored"),
        ({"verifier_result": {"rewards": {"reward": None}}}, "unscored"),
        ({"verifier_result": {"rewards": {"reward": 40}}}, "unscored"),
        ({"verifier_result": {"rewards": {"speed": 1, "style": 0}}}, "failed"),
    ],
)
def test_a_trial_passes_only_with_a_full_reward_and_no_fault(tmp_path, changes, outcome):
    assert passing_trial_with(tmp_path, **changes).outcome == outcome


def test_the_usage_of_steps_is_summed_and_an_unknown_cost_stays_unknown(tmp_path):
    steps = [{"agent_result": {"n_input_tokens": 5, "cost_usd": 0.5}}, {"agent_result": {"n_input_tokens": 7}}]
    row = passing_trial_with(tmp_path, agent_result=None, step_results=steps)
    assert (row.input_tokens, row.output_tokens, row.cost_usd, row.cost_complete) == (12, None, "0.5", False)


def test_a_job_with_retries_has_an_incomplete_cost(tmp_path):
    job, *trials = files("whole")
    _, rows = read(edited(job, tmp_path / "result.json", stats={"n_retries": 1}), *trials)
    assert {row.cost_complete for row in rows} == {False}


def test_an_interrupted_job_did_not_succeed():
    results, rows = read(*files("cut-off"))
    assert (results.status, results.planned, [row.outcome for row in rows]) == ("cancelled", 4, ["passed", "errored"])


def test_without_the_jobs_file_there_is_no_plan():
    assert read(*files("whole")[1:])[0].planned is None


def test_a_task_is_the_same_case_in_another_job_until_it_is_edited(tmp_path):
    first, other = read(*files("whole"))[1][0], read(*files("cut-off"))[1][0]
    assert (first.case, first.variant, first.definition) == (other.case, other.variant, other.definition)
    assert first.grader == other.grader
    assert passing_trial_with(tmp_path, task_checksum="other").definition != first.definition


def test_joined_files_with_a_byte_order_mark_and_crlf_give_the_same_rows(tmp_path):
    job, *trials = files("whole")
    joined = tmp_path / "trials.json"
    joined.write_text("".join(trial.read_text() for trial in trials), encoding="utf-8-sig", newline="\r\n")
    assert read(joined, job)[1] == read(job, *trials)[1]
    assert refusal(joined, job, trials[0]).code == "duplicate_result"


def test_a_job_that_holds_its_trials_is_read_alone(tmp_path):
    job, *trials = files("whole")
    whole = edited(job, tmp_path / "result.json", trial_results=[json.loads(trial.read_text()) for trial in trials])
    results, rows = read(whole)
    assert (results.planned, rows) == (4, read(job, *trials)[1])


def test_the_saved_job_alone_is_refused_with_the_files_to_add():
    assert "JOB/*/result.json" in str(refusal(files("whole")[0]))


def test_a_trial_of_another_job_is_refused():
    assert "not from the same run" in str(refusal(*files("cut-off"), files("whole")[1]))
    assert "not from the same run" in str(refusal(files("cut-off")[1], files("whole")[1]))
