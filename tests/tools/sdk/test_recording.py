"""`client.record` gates a loop that the user wrote, and a loop that dies early cannot pass."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import evalledger
from tests.support.paths import write


@pytest.fixture
def client(cli):
    with evalledger.Client() as opened:
        yield opened


def counts(run):
    return run.counts.passed, run.counts.failed, run.counts.errored, run.counts.unscored, run.counts.missing


def test_a_whole_loop_gets_its_verdict_under_its_name(client):
    with client.record("support-bot", planned=2) as recording:
        recording.add("refund", input="Can I?", output={"text": "Yes"}, passed=True, scores={"tone": 0.5})
        recording.add(7, passed=True, cost_usd=0.25, latency_ms=12.6, metadata={"category": "safety"})
    assert (recording.verdict, recording.passed, recording.run.name) == ("pass", True, "support-bot")
    first, second = sorted(client.runs.rows(recording.run.run_id, answers=True).items, key=lambda one: one.row.index)
    assert (first.answer.output, [score.value for score in first.row.scores.values()]) == ({"text": "Yes"}, ["0.5"])
    assert (second.row.cost_usd, second.row.latency_ms, second.answer.metadata) == ("0.25", 13, {"category": "safety"})


def test_a_row_with_an_error_or_no_grade_is_no_pass(client):
    with client.record("bot", planned=3) as recording:
        recording.add("a", passed=True, error=TimeoutError())
        recording.add("b", output="an answer", scores={"tone": float("nan")})
        recording.add("c", passed=True)
    assert (recording.verdict, counts(recording.run)) == ("inconclusive", (1, 0, 1, 1, 0))


def test_an_error_counts_whatever_its_text(client):
    with client.record("bot", planned=3) as recording:
        for number, text in enumerate(["0", "None", ""]):
            recording.add(number, passed=True, error=text)
    assert counts(recording.run) == (0, 0, 3, 0, 0)


def test_a_misspelt_scorer_records_nothing_and_keeps_the_rows(client):
    recording = client.record("bot", planned=1, scorer="tome")
    with pytest.raises(evalledger.BadInputError, match="no score `tome`") as failure, recording:
        recording.add("a", scores={"tone": 1})
    assert client.runs.page().items == []
    Path(re.search(r"kept in (.*), which", failure.value.__notes__[0])[1]).unlink()


def test_a_loop_that_stops_early_is_inconclusive(client):
    with client.record("bot", planned=3) as recording:
        recording.add("a", passed=True)
    assert (recording.verdict, counts(recording.run)) == ("inconclusive", (1, 0, 0, 0, 2))


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_a_loop_that_raises_is_recorded_and_cannot_pass(client, rows):
    def loop():
        with client.record("bot", planned=2) as recording:
            for number in range(rows):
                recording.add(number, passed=True)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        loop()
    run = client.runs.get("latest")
    assert (run.gate.verdict, run.counts.passed, run.status == "succeeded") == ("inconclusive", rows, False)


def test_a_loop_that_exits_with_zero_exits_as_inconclusive(client):
    with pytest.raises(SystemExit) as exited, client.record("bot", planned=2):
        sys.exit(0)
    assert exited.value.code == 3


def test_more_rows_than_planned_cannot_pass(client):
    with client.record("bot", planned=1) as recording:
        recording.add("a", passed=True)
        recording.add("b", passed=True)
    assert recording.verdict == "inconclusive"


def test_planned_ids_are_each_added_once(client):
    with client.record("bot", planned=["a", "b"]) as recording:
        recording.add("a", passed=True)
        for case, words in (("a", "already added"), ("c", "not among the planned")):
            with pytest.raises(evalledger.BadInputError, match=words):
                recording.add(case, passed=True)
        with pytest.raises(evalledger.BadInputError, match="wrong `passed`"):
            recording.add("b", passed=0.7)
        with pytest.raises(evalledger.BadInputError, match="no run until"):
            recording.verdict  # noqa: B018
    assert counts(recording.run) == (1, 0, 0, 0, 1)


def test_a_repeated_row_cannot_stand_in_for_another(client):
    with client.record("bot", planned=3) as recording:
        recording.add("a", passed=True, variant="small")
        recording.add("a", passed=True, variant="large")
        with pytest.raises(evalledger.BadInputError, match="already added"):
            recording.add("a", passed=True, variant="large")
    assert counts(recording.run) == (2, 0, 0, 0, 1)


def test_a_row_outside_the_plan_keeps_the_run_from_passing_even_if_its_error_is_lost(client):
    with client.record("bot", planned=["a", "a"]) as recording, ThreadPoolExecutor(1) as threads:
        for case in ("a", "a", "b"):
            threads.submit(recording.add, case, passed=case == "a")
    assert (recording.verdict, recording.run.counts.passed) == ("inconclusive", 2)


def test_two_loops_with_the_same_answers_are_two_runs(client):
    for _ in range(2):
        with client.record("bot", planned=20) as recording, ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda number: recording.add(number, passed=True), range(20)))
    assert [run.gate.verdict for run in client.runs.page().items] == ["pass", "pass"]


@pytest.mark.parametrize(
    "settings",
    [
        {"planned": 0},
        {"planned": None},
        {"pass_at": "1"},
        {"planned": "ab"},
        {"gate": "absent.yaml"},
        {"baseline": "ffffffff"},
        {"name": ""},
    ],
)
def test_a_wrong_setting_is_refused_before_the_loop(client, settings):
    with pytest.raises(evalledger.BadInputError):
        client.record(**{"name": "bot", "planned": 1} | settings)


def test_rows_that_could_not_be_recorded_are_kept(cli, client):
    def loop():
        with client.record("bot", planned=1) as recording:
            recording.add("a", passed=True)
            client.close()

    with pytest.raises(evalledger.BadInputError) as failure:
        loop()
    kept = Path(re.search(r"kept in (.*), which", failure.value.__notes__[0])[1])
    assert cli("import", kept).data["gate"]["verdict"] == "pass"
    kept.unlink()


@pytest.mark.slow
def test_a_server_records_a_loop_through_its_worker(team):
    team.worker("worker", "--imports-only")
    gate = write("gate.yaml", "name: half\nrules:\n  - passRate: {min: 0.5}\n")
    with team.admin.record("bot", planned=2, gate=gate) as recording:
        recording.add("a", passed=True)
        recording.add("b", passed=False)
    assert (recording.verdict, recording.run.name) == ("pass", "bot")
