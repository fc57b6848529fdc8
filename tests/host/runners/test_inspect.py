"""The real Inspect, with several scorers, a judge that fails, and a task that leaves no log."""

import shutil

import pytest

from tests.support.paths import shared_file, write
from tests.support.records import counts, event_bodies, exit_status_cause
from tests.support.suites import VERSIONS, configure, suite, workflow
from tests.support.upstream import REAL_KEY

pytestmark = pytest.mark.slow

JUDGED = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model
from inspect_ai.scorer import includes, model_graded_fact, model_graded_qa

@task
def judged():
    dataset = [Sample(id=name, input=f"Say ok to {name}", target="ok") for name in "ab"]
    scorers = [includes(), includes(ignore_case=False), model_graded_qa()]
    return Task(dataset=dataset, scorer=[*scorers, model_graded_fact(model=get_model("openai/judge"))])
"""
LOGLESS = """
@task
def without_a_log():
    # No file can have so long a name.
    return Task(name="long" * 100, dataset=[Sample(input="question", target="no")], solver=agent(), scorer=match())
"""


def test_a_second_scorers_failure_fails_the_run(embedded, sandbox):
    shutil.copytree(shared_file("cases/suites/second-scorer"), "suite")
    answer = embedded("run", "suite", "--bundle-only")
    assert (exit_status_cause(answer), counts(answer)) == ((1, "succeeded", None), {"planned": 1, "failed": 1})


def test_a_judged_suite_passes_only_while_its_judge_gives_verdicts(cli, home, sandbox, upstream, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", REAL_KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/v1")
    configure(home)
    write("suite/task.py", JUDGED)
    runner = {
        "framework": "inspect",
        "version": VERSIONS["inspect"],
        "entry": "task.py",
        "args": ["--model", "openai/priced", "--model-role", "grader=openai/judge", "--max-retries", "0"],
        "packages": ["openai==3.76.1"],
    }
    folder = workflow(runner, secrets=["OPENAI_API_KEY"])

    def run(bundle, judge):
        upstream.behave = lambda call: judge(call) if b'"judge"' in call.body else call.send(call.model_reply())
        answer = cli("run", folder, "--out", bundle)
        verified = cli("verify", bundle)
        assert (verified.data["gate"], verified.data["counts"]) == (answer.data["gate"], answer.data["counts"])
        return answer

    healthy = run("healthy", lambda call: call.send(call.model_reply("It does.\nGRADE: C")))
    assert (healthy.exit, counts(healthy)) == (0, {"planned": 2, "passed": 2}), healthy.out

    silent = run("silent", lambda call: call.send(call.model_reply("I would rather not say.")))
    assert (silent.exit, counts(silent)) == (3, {"planned": 2, "unscored": 2})
    batches = [*event_bodies("measurements.projected", "healthy"), *event_bodies("measurements.projected", "silent")]
    assert len({row["grader"] for batch in batches for row in batch["rows"]}) == 1

    down = run("down", lambda call: call.send({"error": {"message": "the judge is down"}}, 503))
    assert (down.exit, down.data["gate"]["verdict"]) == (3, "inconclusive")
    assert not {"passed", "failed"} & set(counts(down))


def test_a_task_that_left_no_log_is_not_overlooked(embedded, sandbox):
    task = suite() / "task.py"
    write(task, task.read_text() + LOGLESS)
    answer = embedded("run", "suite", "--bundle-only", "--out", "bundle")
    assert exit_status_cause(answer) == (3, "runner_error", "task_without_a_log"), answer.out
    assert counts(answer) == {"planned": None, "missing": None, "passed": 4}
    assert embedded("verify", "bundle").data["counts"] == answer.data["counts"]


PANEL = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import Score, accuracy, includes, multi_scorer, scorer
from inspect_ai.solver import solver

@solver
def agent():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("agent", "ok")
        return state
    return solve

@scorer(metrics=[accuracy()])
def judge():
    async def score(state, target):
        return Score.unscored(reason="grader_failed") if state.sample_id == "down" else Score(value="C")
    return score

@task
def panel():
    dataset = [Sample(id=name, input=name, target="ok") for name in ("up", "down")]
    return Task(dataset=dataset, solver=agent(), scorer=multi_scorer([includes(), includes(), judge()], "REDUCER"))
"""


@pytest.mark.parametrize(("reducer", "rows"), [("mean", {"passed": 1, "unscored": 1}), ("majority", {"passed": 2})])
def test_a_failed_judge_in_a_multi_scorer_is_unscored_unless_it_is_outvoted(embedded, sandbox, reducer, rows):
    write("suite/task.py", PANEL.replace("REDUCER", reducer))
    runner = {"framework": "inspect", "version": VERSIONS["inspect"], "entry": "task.py", "args": ["--model", "none"]}
    assert counts(embedded("run", workflow(runner), "--bundle-only")) == {"planned": 2, **rows}


def test_a_result_from_another_version_than_the_pinned_one_is_no_score(embedded, sandbox):
    as_if_another = "import inspect_ai._eval.task.log as log; log.importlib_metadata.version = lambda name: '0.3.1'"
    answer = embedded("run", suite(as_if_another, each="answer = 'no'"), "--bundle-only")
    assert (exit_status_cause(answer), answer.data["counts"]["failed"]) == ((3, "unsupported", "wrong_version"), 0)
