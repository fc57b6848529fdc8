"""The real pytest, through the command line: each way that a test or a session can end gives the right rows."""

import json
import shutil

import pytest

from evalledger_host.runners.pytest import TESTED_VERSION as NEWEST
from tests.host.results.support import read_with_answers
from tests.support.paths import write
from tests.support.records import counts, exit_status_cause, files_holding
from tests.support.suites import workflow

pytestmark = pytest.mark.slow

OLDEST = "7.0.1"
PLUGINS = ["pytest-xdist", "pytest-rerunfailures", "pytest-cov", "pytest-timeout"]

ENDINGS = """
import os, subprocess, sys, time, unittest
import pytest

@pytest.fixture
def broken():
    assert False, "no database"

@pytest.fixture
def leaky():
    yield
    raise OSError("still open")

def test_passes(): pass
def test_fails(): assert "Lyon" == "Paris"
def test_calls_fail(): pytest.fail("rude")
def test_judge_is_down(): raise ConnectionError("the judge is down")
def test_setup(broken): pass
def test_teardown(leaky): pass
def test_fails_and_leaks(leaky): assert 1 == 2
def test_skips(): pytest.skip("no key")

def test_does_not_raise():
    with pytest.raises(ValueError): pass

@pytest.mark.xfail(reason="known")
def test_xfails(): assert False

@pytest.mark.xfail
def test_xpasses(): pass

@pytest.mark.xfail(strict=True)
def test_xpasses_strictly(): pass

@pytest.mark.timeout(0.05)
def test_too_slow(): time.sleep(30)

async def test_async(): pass
def test_returns_false(): return 1 == 2

tries = []
@pytest.mark.flaky(reruns=2)
def test_flaky():
    tries.append(1)
    assert len(tries) > 1

def test_replaces_open(monkeypatch):
    monkeypatch.setattr("builtins.open", None)
    monkeypatch.delenv("EVALLEDGER_PYTEST_JOURNAL")

def test_starts_pytest(tmp_path):
    (tmp_path / "test_inner.py").write_text("def test_inner(): assert False")
    assert subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path).returncode == 1

class Unit(unittest.TestCase):
    def test_passes(self): pass
    def test_fails(self): self.assertEqual(1, 2)
    async def test_never_awaited(self): assert False

    def test_subtest_fails(self):
        for number in range(3):
            with self.subTest(number): self.assertNotEqual(number, 1)

    def test_subtest_raises(self):
        with self.subTest(): raise ConnectionError

class Awaited(unittest.IsolatedAsyncioTestCase):
    async def test_passes(self): pass

class Unready(unittest.TestCase):
    def setUp(self): assert False
    def test_setup(self): pass
"""
UNPASSED = {
    "failed": "test_fails test_calls_fail test_fails_and_leaks test_does_not_raise test_xpasses_strictly test_flaky "
    "Unit::test_fails Unit::test_subtest_fails",
    "errored": "test_judge_is_down test_setup test_teardown test_too_slow Unit::test_never_awaited "
    "test_returns_false Unit::test_subtest_raises Unready::test_setup",
    "unscored": "test_skips test_xfails test_xpasses",
}
RECORDED = """
import dataclasses, pathlib, pytest

pytestmark = [pytest.mark.nightly, pytest.mark.category("routing")]

@dataclasses.dataclass
class Case:
    words: frozenset
    file: pathlib.Path
    judge: object

@pytest.mark.category("safety")
@pytest.mark.owner(team="search")
@pytest.mark.parametrize("language", ["fr"])
def test_recorded(language, record_property):
    record_property("input", {"question": "QUESTION"})
    record_property("output", "Paris")
    record_property("expected_output", "Paris.")
    record_property("relevance", 0.5)
    record_property("relevance", 1)
    record_property("scores", {"polite": True})
    record_property("model", "small")

def test_nan(record_property):
    record_property("relevance", float("nan"))

@pytest.mark.parametrize("case", [Case(frozenset("abcdef"), pathlib.Path(__file__), object())])
@pytest.mark.parametrize("path", [__file__], ids=[__file__])
def test_unchanged(case, path): pass

@pytest.mark.parametrize("limit", [LIMIT], ids=["short"])
def test_parameter(limit, record_property):
    record_property("input", "the same")
"""


@pytest.fixture
def run(embedded, sandbox):
    """Runs one test module, and checks that its bundle verifies with the same counts."""

    def run(text, *args, version=NEWEST, expect_cases=None, **environment):
        write("suite/tests/test_it.py", text)
        runner = {"framework": "pytest", "version": version, "entry": "tests", "args": list(args), "packages": PLUGINS}
        shutil.rmtree("bundle", ignore_errors=True)
        suite = workflow(runner, None, expect_cases, **environment)
        answer = embedded("run", suite, "--bundle-only", "--out", "bundle")
        assert embedded("verify", "bundle").data["counts"] == answer.data["counts"]
        return answer

    return run


def rows_in_bundle():
    """Returns each test's row and answer, from the journal that the run kept."""
    (journal,) = files_holding('{"pytestNote": "opened"', "bundle")
    pairs = [(row, json.loads(answer)) for row, answer in read_with_answers(journal)[1]]
    return {answer["label"].removeprefix("tests/test_it.py::"): (row, answer) for row, answer in pairs}


def three_tests(second, head=""):
    return f"import os, pytest\n{head}\ndef test_a(): pass\ndef test_b(): {second}\ndef test_c(): pass\n"


@pytest.mark.parametrize(("version", "args"), [(NEWEST, []), (NEWEST, ["-n", "2"]), (OLDEST, [])])
def test_each_test_is_one_row_whose_outcome_says_how_it_ended(run, version, args):
    answer = run(ENDINGS, *args, version=version)
    expected = {name: outcome for outcome, names in UNPASSED.items() for name in names.split()}
    expected["test_async"] = "unscored" if version == OLDEST else "errored"
    rows = rows_in_bundle()
    assert {name: row.outcome for name, (row, _) in rows.items() if row.outcome != "passed"} == expected
    assert (counts(answer)["planned"], counts(answer)["passed"]) == (25, 5)
    assert exit_status_cause(answer) == (1, "succeeded", None)
    assert "'Lyon' == 'Paris'" in rows["test_fails"][1]["detail"]
    assert rows["test_flaky"][1]["detail"].startswith("try 1 of 2: assert 1 > 1")
    assert "pytest counts it as a failure" in rows["test_judge_is_down"][1]["detail"]


@pytest.mark.parametrize(
    ("second", "args", "ending", "rows"),
    [
        ("assert False", ["-x"], (1, "subject_error", "stopped_early"), {"passed": 1, "failed": 1, "missing": 1}),
        ("pytest.exit('', 0)", [], (3, "subject_error", "stopped_early"), {"passed": 1, "errored": 1, "missing": 1}),
        ("os._exit(0)", [], (3, "runner_error", "log_unfinished"), {"passed": 1, "errored": 1, "missing": 1}),
        ("os.kill(os.getpid(), 9)", ["-n", "1"], (3, "succeeded", None), {"passed": 2, "errored": 1}),
        ("pass", ["--setup-only"], (3, "succeeded", None), {"errored": 3}),
        ("pass", ["--collect-only"], (3, "subject_error", "stopped_early"), {"missing": 3}),
    ],
)
def test_a_session_that_leaves_tests_out_cannot_pass(run, second, args, ending, rows):
    answer = run(three_tests(second), *args)
    assert (exit_status_cause(answer), counts(answer)) == (ending, {"planned": 3, **rows})


def test_a_projects_own_options_apply_and_choose_its_plan(run):
    options = "-k 'not test_b' --junitxml=/tmp/report.xml --strict-config -p no:cacheprovider"
    write("suite/tests/pytest.ini", f"[pytest]\naddopts = {options}\nfilterwarnings = error\n")
    write("suite/application.py", "")
    tests = three_tests("assert False", "import application")
    answer = run(tests)
    assert (exit_status_cause(answer), counts(answer)) == ((0, "succeeded", None), {"planned": 2, "passed": 2})


@pytest.mark.parametrize(("version", "args"), [(NEWEST, ["-n", "2"]), (OLDEST, [])])
def test_the_stated_filters_choose_the_plan(run, version, args):
    tests = three_tests("assert False", "@pytest.mark.slow\ndef test_slow(): assert False")
    answer = run(tests, "-m", "not slow", "--deselect", "tests/test_it.py::test_b", *args, version=version)
    assert (exit_status_cause(answer), counts(answer)) == ((0, "succeeded", None), {"planned": 2, "passed": 2})


@pytest.mark.parametrize(
    "hook",
    [
        "collection_modifyitems(items): items[1].add_marker('slow')",
        "collection_modifyitems(config, items): config.hook.pytest_deselected(items=[items.pop(1)])",
        "configure(config): config.option.keyword = 'not test_b'",
    ],
)
def test_what_a_hook_leaves_out_is_missing_until_the_workflow_expects_it(run, hook):
    write("suite/conftest.py", f"def pytest_{hook}")
    tests = three_tests("assert False")
    answer = run(tests, "-m", "not slow")
    assert (answer.exit, counts(answer)) == (3, {"planned": 3, "passed": 2, "missing": 1})
    assert run(tests, "-m", "not slow", expect_cases=2).exit == 0


def test_a_class_that_pytest_passes_over_for_its_constructor_is_not_lost(run):
    constructor = "    def __init__(self): pass\n"
    classes = f"class TestData:\n{constructor}class TestAgent:\n{constructor}    def test_it(self): assert False"
    answer = run(three_tests("pass", classes))
    (row,) = answer.data["rows"]
    assert (answer.exit, row["label"], row["outcome"]) == (3, "tests/test_it.py::TestAgent", "unscored")


def test_a_failing_exit_code_counts_though_every_test_passed(run):
    write("suite/.coveragerc", "[run]\ndata_file = /tmp/coverage\n")
    answer = run(three_tests("pass", "def unused():\n    pass"), "--cov=tests", "--cov-fail-under=100")
    assert (exit_status_cause(answer), counts(answer)["passed"]) == ((3, "runner_error", "exit_code"), 3)
    assert "no test failed" in answer.data["explanation"]


def test_a_suite_with_no_tests_says_so(run):
    answer = run("")
    assert exit_status_cause(answer) == (3, "runner_error", "exit_code")
    assert "found no test" in answer.data["explanation"]


@pytest.mark.parametrize(
    ("module", "outcome"), [("import absent", "errored"), ("import pytest; pytest.importorskip('absent')", "unscored")]
)
def test_a_module_that_is_not_collected_is_one_row_and_leaves_the_plan_unknown(run, module, outcome):
    write("suite/tests/test_other.py", module)
    answer = run(three_tests("pass"))
    (row,) = answer.data["rows"]
    assert (row["label"], row["outcome"], answer.data["counts"]["planned"]) == ("tests/test_other.py", outcome, None)
    assert exit_status_cause(answer)[0] == 3
    assert "absent" in rows_in_bundle()["tests/test_other.py"][1]["detail"]


def test_tests_with_the_same_id_are_each_planned(run):
    answer = run(three_tests("assert False"), "--keep-duplicates", "tests/test_it.py", "-x")
    assert counts(answer) == {"planned": 6, "passed": 1, "failed": 1, "missing": 4}


def test_a_weakened_test_changes_its_definition_and_a_comment_or_another_parameter_does_not(run):
    def definitions(check, comment, numbers):
        method = f"class TestIt:\n    def test_method(self): assert {check}"
        other = f"@pytest.mark.parametrize('n', {numbers})\ndef test_other(n): pass  # {comment}"
        run(three_tests(f"assert {check}", f"{method}\n{other}"))
        return {name: row.definition for name, (row, _) in rows_in_bundle().items()}

    first, second = definitions("0.5 > 0.9", "one", [1]), definitions("0.5 > 0.1", "two", [1, 2])
    assert [name for name in first if first[name] != second[name]] == ["TestIt::test_method", "test_b"]


def recorded_rows(run, question, limit, **environment):
    run(RECORDED.replace("QUESTION", question).replace("LIMIT", limit), **environment)
    return rows_in_bundle()


def test_properties_markers_and_parameters_reach_the_row(run):
    rows = recorded_rows(run, "Capital?", "5")
    row, answer = rows["test_recorded[fr]"]
    texts = [answer[key] for key in ("input", "output", "expected_output")]
    assert texts == [{"question": "Capital?"}, "Paris", "Paris."]
    scores = {name: (score.value, score.passed) for name, score in row.scores.items()}
    assert scores == {"relevance": ("0.75", None), "polite": ("1", True)}
    assert answer["metadata"] == {
        "category": "safety", "owner": {"team": "search"}, "language": "fr", "model": "small",
        "tags": ["category", "nightly", "owner"],
    }  # fmt: skip
    assert answer["tags"] == {
        "category": ["safety", "routing"], "owner.team": ["search"], "language": ["fr"], "model": ["small"],
        "relevance": ["0.5", "1"], "tags": ["owner", "category", "nightly"],
    }  # fmt: skip
    assert rows["test_nan"][0].outcome == "unscored"


def test_a_case_keeps_its_key_in_any_folder_and_changes_its_definition_with_its_input_or_parameters(run, monkeypatch):
    first = recorded_rows(run, "Capital?", "5")
    monkeypatch.setenv("PATH", "/nowhere")  # With no sandbox, the suite is in another folder.
    second = recorded_rows(run, "Largest city?", "6", sandbox="preferred")
    assert [row.case for row, _ in first.values()] == [row.case for row, _ in second.values()]
    changed = [name for name, (row, _) in first.items() if row.definition != second[name][0].definition]
    assert changed == ["test_recorded[fr]", "test_parameter[short]"]
