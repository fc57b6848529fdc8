"""The real DeepEval under pytest and as a script: each way that a test can end gives the right row."""

import json
import shutil

import pytest

from tests.support.paths import shared_file, write
from tests.support.records import artifacts, counts, exit_status_cause
from tests.support.suites import VERSIONS, configure, workflow
from tests.support.upstream import REAL_KEY

pytestmark = pytest.mark.slow

HEAD = """
import os, subprocess, sys
import pytest
from deepeval import assert_test, evaluate
from deepeval.classifiers import BaseClassifier, Label
from deepeval.evaluate.configs import ErrorConfig
from deepeval.metrics import BaseMetric, ExactMatchMetric
from deepeval.test_case import LLMTestCase

def case(name, expected="ok", **more):
    return LLMTestCase(name=name, input=name, actual_output="ok", expected_output=expected, **more)

def check(name, expected="ok"):
    assert_test(case(name, expected), [ExactMatchMetric()])

class Judge(BaseMetric):
    __name__ = "Judge"
    def __init__(self, threshold=0.5):
        self.threshold = threshold
    def measure(self, test_case, *args, **options):
        if "down" in test_case.input:
            raise ConnectionError("the judge is down")
        self.score = None if "silent" in test_case.input else 1
        return self.score
    async def a_measure(self, test_case, *args, **options):
        return self.measure(test_case)

class Topic(BaseClassifier):
    __name__ = name = "topic"
    def __init__(self):
        self.labels = [Label(name="billing"), Label(name="shipping")]
    def classify(self, test_case, *args, **options):
        self.label = "billing"
        return self.label
    async def a_classify(self, test_case, *args, **options):
        return self.classify(test_case)
"""
ENDINGS = """
SHARED_JUDGE = Judge()

@pytest.fixture
def broken():
    raise OSError("no database")

@pytest.fixture
def leaky():
    yield
    raise OSError("left open")

def test_two_rows():
    check("a")
    check("b")

def test_plain(): ...

def test_wrong():
    check("wrong", "other")

def test_red_after_its_row():
    check("red")
    assert 1 == 2, "the tool was called"

def test_subject_raises():
    raise KeyError("no such ticket")

def test_judge_is_down():
    assert_test(case("down"), [Judge()])

def test_judge_is_up():
    assert_test(case("up"), [SHARED_JUDGE], run_async=False)

def test_judge_keeps_its_last_score():
    assert_test(case("down, with a stale score"), [SHARED_JUDGE], run_async=False)

def test_measures_with_the_judge_down():
    Judge().measure(case("down"))

def test_measures_and_gets_no_grade():
    judge = Judge()
    judge.measure(case("silent"))
    assert judge.is_successful()

def test_swallows_the_judges_error():
    try:
        Judge().measure(case("down"))
    except ConnectionError:
        pass

def test_ignores_errors_then_asserts():
    found = evaluate([case("fine"), case("down, ignored")], [Judge()], error_config=ErrorConfig(ignore_errors=True))
    assert all(result.success for result in found.test_results)

def test_classified():
    assert_test(case("right label", expected_labels={"topic": "billing"}), classifiers=[Topic()])

def test_misclassified():
    evaluate([case("wrong label", expected_labels={"topic": "shipping"})], [Judge()], classifiers=[Topic()])

@pytest.mark.skip(reason="not today")
def test_skipped(): ...

def test_skips_after_its_row():
    check("then skipped")
    pytest.skip("rate limited")

@pytest.mark.xfail
def test_expected_to_fail():
    assert False

def test_set_up_fails(broken): ...

def test_teardown_fails(leaky):
    check("then torn down")

def test_loops_over_nothing():
    for name in []:
        assert_test(case(name), [Judge()])

def test_filtered_out(): ...
"""
EXPECTED = {
    "a": ("passed", None),
    "b": ("passed", None),
    "test_plain": ("passed", None),
    "wrong": ("failed", "Exact Match"),
    "red": ("failed", "the tool was called"),
    "test_subject_raises": ("failed", "no such ticket"),
    "down": ("errored", "the judge is down"),
    "up": ("passed", None),
    "down, with a stale score": ("errored", "the judge is down"),
    "test_measures_with_the_judge_down": ("errored", "the judge is down"),
    "test_swallows_the_judges_error": ("errored", "the judge is down"),
    "test_measures_and_gets_no_grade": ("unscored", "gave no grade"),
    "fine": ("passed", None),
    "down, ignored": ("errored", "the judge is down"),
    "right label": ("passed", None),
    "wrong label": ("failed", "shipping is expected"),
    "test_skipped": ("unscored", "not today"),
    "then skipped": ("unscored", "rate limited"),
    "test_expected_to_fail": ("unscored", "expected to fail"),
    "test_set_up_fails": ("errored", "no database"),
    "then torn down": ("errored", "left open"),
    "test_loops_over_nothing": ("unscored", "measured none"),
}


def deepeval(entry, *args, **options):
    runner = {"framework": "deepeval", "version": VERSIONS["deepeval"], "entry": entry, "args": list(args)}
    return workflow(runner, **options)


def run_and_verify(cli, folder, bundle="bundle"):
    answer = cli("run", folder, "--out", bundle)
    verified = cli("verify", bundle).data
    assert verified["counts"] == answer.data["counts"]
    assert any("against the native result, read again" in line for line in verified["checked"])
    return answer


def rows(cli):
    return {row["label"]: row | row["savedAnswer"] for row in cli("show", "--all").data["rows"]}


@pytest.mark.parametrize("processes", [[], ["-n", "2"]], ids=["in one process", "in two"])
def test_each_way_that_a_test_can_end_gives_its_row(cli, sandbox, processes):
    write("suite/tests/test_all.py", HEAD + ENDINGS)
    answer = run_and_verify(cli, deepeval("tests", "-k", "not filtered", *processes))
    found = rows(cli)
    assert {name: row["outcome"] for name, row in found.items()} == {name: one[0] for name, one in EXPECTED.items()}
    for name, (_, words) in EXPECTED.items():
        assert words is None or words in found[name]["detail"], name
    assert (exit_status_cause(answer), counts(answer)["planned"], counts(answer)["missing"]) == (
        (1, "succeeded", None),
        23,
        1,
    )


@pytest.mark.parametrize(
    ("name", "exit_code", "expected"),
    [
        ("span-metrics", 1, {"planned": 3, "passed": 1, "failed": 2}),
        ("deepeval-red-pytest", 1, {"planned": 1, "failed": 1}),
        ("deepeval-plain-test", 0, {"planned": 2, "passed": 2}),
        ("deepeval-measure", 0, {"planned": 1, "passed": 1}),
    ],
)
def test_ordinary_suites_give_their_results(cli, sandbox, name, exit_code, expected):
    answer = run_and_verify(cli, shutil.copytree(shared_file(f"cases/suites/{name}"), "suite"))
    assert (answer.exit, counts(answer)) == (exit_code, expected)
    if name == "deepeval-measure":
        assert list(rows(cli)["test_measure"]["scores"]) == ["Exact Match"]
    if name == "deepeval-red-pytest":
        assert "'delete_account' not in" in rows(cli)["test_answer_then_tool_check"]["detail"]


def test_a_module_that_cannot_be_imported_is_named_and_leaves_the_plan_unknown(cli, sandbox):
    write("suite/tests/test_good.py", "def test_fine(): ...")
    write("suite/tests/test_bad.py", "import absent_module")
    answer = run_and_verify(cli, deepeval("tests", "--continue-on-collection-errors"))
    assert (answer.exit, counts(answer)) == (3, {"planned": None, "missing": None, "passed": 1, "errored": 1})
    assert "absent_module" in rows(cli)["tests/test_bad.py"]["detail"]


def test_a_scripts_several_files_make_one_run_with_a_plan(cli, sandbox):
    script = """
evaluate([case("a"), case("b")], [ExactMatchMetric()])
evaluate([case("c"), case("d", None)], [ExactMatchMetric()], error_config=ErrorConfig(skip_on_missing_params=True))
evaluate([case("a")], [ExactMatchMetric()])
"""
    write("suite/run.py", HEAD + script)
    answer = run_and_verify(cli, deepeval("run.py"))
    assert (exit_status_cause(answer), counts(answer)) == (
        (3, "succeeded", None),
        {"planned": 5, "passed": 4, "missing": 1},
    )
    assert len(artifacts("result")) == 4


def test_a_case_from_a_process_that_the_suite_started_is_not_lost(cli, sandbox):
    write("suite/other.py", HEAD + 'evaluate([case("b", "other")], [ExactMatchMetric()])')
    script = 'evaluate([case("a")], [ExactMatchMetric()])\nsubprocess.run([sys.executable, "other.py"], check=True)'
    write("suite/run.py", HEAD + script)
    answer = run_and_verify(cli, deepeval("run.py"))
    assert (answer.exit, counts(answer)) == (1, {"planned": None, "missing": None, "passed": 1, "failed": 1})


JUDGED = """
import pytest
from deepeval import assert_test
from deepeval.dataset import Expectations
from deepeval.metrics import GEval
from deepeval.test_case import LLMTestCase, SingleTurnParams

def polite():
    parts = [SingleTurnParams.ACTUAL_OUTPUT]
    return GEval(name="Polite", evaluation_steps=["Is it polite?"], evaluation_params=parts, model="gpt-4o")

def test_asserted():
    assert_test(LLMTestCase(input="hello", actual_output="Good morning."), [polite()])

def test_measured():
    metric = polite()
    metric.measure(LLMTestCase(input="bye", actual_output="Good night."))
    assert metric.is_successful()

def test_expected():
    expectations = Expectations(must=["greet"], model="gpt-4o")
    assert_test(LLMTestCase(input="hi", actual_output="Hello.", expectations=expectations))
"""
VERDICT = {
    "score": 10,
    "reason": "It is.",
    "verdicts": [{"id": "must[0]", "status": "pass", "reason": "It does.", "evidence": "Hello."}],
}
JUDGES = {
    "healthy": (lambda call: call.send(call.model_reply(json.dumps(VERDICT))), 0, "passed"),
    "down": (lambda call: call.send({"error": {"message": "overloaded"}}, 503), 3, "errored"),
    "giving no verdict": (lambda call: call.send(call.model_reply("I cannot say.")), 3, "errored"),
}


@pytest.mark.parametrize("state", JUDGES)
def test_a_judged_suite_passes_only_while_its_judge_gives_verdicts(cli, home, sandbox, upstream, monkeypatch, state):
    upstream.behave, exit_code, outcome = JUDGES[state]
    monkeypatch.setenv("OPENAI_API_KEY", REAL_KEY)
    configure(home, secrets={"OPENAI_API_KEY": {"url": f"{upstream.url}/v1"}})
    write("suite/test_judged.py", JUDGED)
    once = {"DEEPEVAL_RETRY_MAX_ATTEMPTS": "1"}
    answer = run_and_verify(cli, deepeval("test_judged.py", secrets=["OPENAI_API_KEY"], env=once))
    assert (answer.exit, counts(answer)) == (exit_code, {"planned": 3, outcome: 3})
    assert answer.data["gate"]["verdict"] == ("pass" if exit_code == 0 else "inconclusive")
    assert len(upstream.seen) >= 3


def test_a_test_that_lacks_an_undeclared_key_is_not_the_subjects_failure(cli, sandbox):
    write("suite/test_agent.py", "from openai import OpenAI\ndef test_agent():\n    OpenAI()")
    answer = cli("run", deepeval("test_agent.py"))
    assert exit_status_cause(answer) == (3, "unsupported", "undeclared_secret")


def test_version_3_saves_its_result_in_the_sandbox(cli, sandbox):
    imports = "\n".join(line for line in HEAD.partition("class Judge")[0].splitlines() if "classifiers" not in line)
    write(
        "suite/test_a.py", imports + "\ndef test_right(): check('right')\ndef test_wrong(): check('wrong', 'other')\n"
    )
    answer = run_and_verify(cli, workflow({"framework": "deepeval", "version": "3.8.4", "entry": "test_a.py"}))
    assert (answer.data["status"], answer.exit) == ("succeeded", 1)
    assert {name: (row["outcome"], row["output"]) for name, row in rows(cli).items()} == {
        "right": ("passed", "ok"),
        "wrong": ("failed", "ok"),
    }


NEGATIVE_TESTS = """
def test_expects_a_failure():
    with pytest.raises(AssertionError):
        check("expected", "other")

def test_expects_a_failure_in_vain():
    with pytest.raises(AssertionError):
        check("in vain")

def test_swallows_a_failure_and_expects_another():
    try:
        check("swallowed", "other")
    except AssertionError:
        pass
    with pytest.raises(AssertionError):
        assert 1 == 2

def test_expects_any_exception_with_the_judge_down():
    with pytest.raises(Exception):
        assert_test(case("down"), [Judge()])
"""


def test_a_case_that_must_fail_passes_only_by_failing_its_metric(cli, sandbox):
    write("suite/test_a.py", HEAD + NEGATIVE_TESTS)
    run_and_verify(cli, deepeval("test_a.py"))
    outcomes = {name: row["outcome"] for name, row in rows(cli).items()}
    assert outcomes == {"expected": "passed", "in vain": "failed", "swallowed": "failed", "down": "errored"}


TAGGED = """
@pytest.mark.category("safety")
def test_tagged():
    assert_test(case("tagged", additional_metadata={"language": "fr"}, tags=["nightly"]), [ExactMatchMetric()])

@pytest.mark.category("safety")
def test_fails_early():
    assert False
"""


def test_markers_metadata_and_tags_become_a_rows_tags(cli, sandbox):
    write("suite/test_tagged.py", HEAD + TAGGED)
    run_and_verify(cli, deepeval("test_tagged.py"))

    assert {label: row["tags"] for label, row in rows(cli).items()} == {
        "tagged": {"category": ["safety"], "language": ["fr"], "tags": ["category", "nightly"]},
        "test_fails_early": {"category": ["safety"], "tags": ["category"]},
    }
