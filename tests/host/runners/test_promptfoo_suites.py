"""Whole Promptfoo suites under the real framework: verdicts, plans, and what identifies a case."""

import json
import shutil
from pathlib import Path

import pytest

from evalledger_host import sandbox_scripts
from evalledger_kernel.rows import key_of_name
from tests.host.results.support import read
from tests.support.paths import FIXTURES, program, shared_file, write
from tests.support.records import artifacts, counts, exit_status_cause
from tests.support.suites import VERSIONS, configure, workflow

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _needs(sandbox):
    program("node")


def copy_of(name):
    return shutil.copytree(shared_file(f"cases/suites/{name}"), Path("suite"))


def suite(args=(), **config):
    shutil.copytree(FIXTURES / "promptfoo-types", "suite", dirs_exist_ok=True)
    write("suite/config.json", json.dumps({"prompts": ["{{q}}"], "providers": ["echo"], **config}))
    runner = {"framework": "promptfoo", "version": VERSIONS["promptfoo"], "entry": "config.json", "args": list(args)}
    return workflow(runner)


def rows_of(bundle):
    return read(write(f"{bundle}.json", artifacts("result", bundle)[0]))[1]


def identity(row):
    return row.case, row.definition, row.grader, {name: score.grader for name, score in row.scores.items()}


@pytest.mark.parametrize(
    ("mode", "exit_code", "outcome"), [("agrees", 0, "passed"), ("failing", 3, "errored"), ("silent", 3, "errored")]
)
def test_a_judged_suite_passes_only_while_its_judge_gives_verdicts(cli, mode, exit_code, outcome):
    judge = {"id": "file://judge.mjs", "config": {"mode": mode}}
    checks = [{"type": "factuality", "value": "a"}, {"type": "contains", "value": "a"}]
    tests = [
        {"vars": {"q": "a"}, "assert": [{"type": "llm-rubric", "value": "is right"}]},
        {"vars": {"q": "ab"}, "assert": checks, "threshold": 0.5},
    ]
    answer = cli("run", suite(tests=tests, defaultTest={"options": {"provider": judge}}), "--out", "bundle")
    assert (answer.exit, counts(answer)) == (exit_code, {"planned": 2, outcome: 2})
    verified = cli("verify", "bundle").data
    assert (verified["counts"], verified["gate"]["verdict"]) == (answer.data["counts"], answer.data["gate"]["verdict"])
    assert "2 rows against the native result, read again" in verified["checked"]


def test_graders_that_are_down_give_errors_and_a_weightless_failure_is_a_failed_score(embedded):
    answer = embedded("run", copy_of("graders-down"), "--bundle-only", "--out", "bundle")
    assert (answer.exit, counts(answer)) == (3, {"planned": 9, "passed": 1, "errored": 8})
    scores = {row.case: row.scores.get("no-pii") for row in rows_of("bundle")}
    down, weightless = scores[key_of_name("not-classifier-down")], scores[key_of_name("weight-zero-metric-fails")]
    assert [(down.value, down.passed), (weightless.value, weightless.passed)] == [(None, None), ("0", False)]


def test_tests_in_a_csv_file_have_a_plan_and_keep_their_keys_when_a_row_is_inserted(embedded):
    table = copy_of("csv-insert") / "t.csv"
    whole = table.read_text()
    write("suite/gate.yaml", "rules: [{passRate: {min: 1}}]")
    for bundle, text, planned in (("before", whole.replace("new,new\n", ""), 3), ("after", whole, 4)):
        write(table, text)
        answer = embedded("run", "suite", "--bundle-only", "--out", bundle)
        assert (answer.exit, counts(answer)) == (0, {"planned": planned, "passed": planned})
    assert list(map(identity, rows_of("before"))) == list(map(identity, rows_of("after")))[1:]


def test_nothing_that_is_new_in_each_run_and_no_prompt_identifies_a_case_or_its_grader(embedded):
    write("suite/scoring.mjs", "export default () => ({pass: true, score: 1, reason: 'fine'});")
    judge = {"id": "file://judge.mjs", "label": "judge", "config": {"mode": "agrees"}}
    default = {"options": {"transformVars": "{...vars, thread: context.uuid}"}}
    rubric = {"type": "llm-rubric", "value": "is right", "metric": "right"}
    tests = [
        {"vars": {"q": "a"}, "assert": [rubric], "options": {"provider": "judge"}, "providers": ["echo"]},
        {"vars": {"q": "b"}, "assert": [rubric | {"provider": "judge"}], "providers": ["echo"]},
        {"vars": {"q": "c"}, "assert": [{"type": "contains", "value": "c"}], "providers": ["echo"]},
    ]
    settings = {"tests": tests, "defaultTest": default, "providers": ["echo", judge]}
    assert embedded("run", suite(**settings), "--bundle-only", "--out", "first").exit == 0
    tests[2]["assertScoringFunction"] = "file://scoring.mjs"
    edited = suite(**settings, prompts=["Be brief. {{q}}"])
    assert embedded("run", edited, "--bundle-only", "--out", "second").exit == 0
    first, second = rows_of("first"), rows_of("second")
    assert list(map(identity, first[:2])) == list(map(identity, second[:2]))
    assert (first[2].definition == second[2].definition, first[2].grader == second[2].grader) == (True, False)
    before, after = first[0].variant_parts, second[0].variant_parts
    assert (before.model, before.position, before.prompt == after.prompt) == (after.model, after.position, False)


def test_what_filters_leave_out_of_files_and_scenarios_is_missing(embedded):
    write("suite/more.csv", "q,__expected\na,contains:a\nb,contains:b\nc,contains:c\n")
    check = {"assert": [{"type": "contains", "value": "{{q}}"}]}
    scenario = {"config": [{"vars": {"q": "d"}}, {"vars": {"q": "e"}}], "tests": [check, check | {"threshold": 1}]}
    settings = {"tests": "file://more.csv", "scenarios": [scenario], "providers": ["echo", "file://subject.mjs"]}
    filters = ["--filter-first-n", "1", "--filter-providers", "echo", "--repeat", "2"]
    answer = embedded("run", suite(filters, **settings), "--bundle-only")
    assert (answer.exit, counts(answer)) == (3, {"planned": 28, "passed": 6, "missing": 22})


def test_providers_that_the_arguments_leave_out_are_missing(embedded):
    tests = [{"vars": {"q": "a"}, "assert": [{"type": "equals", "value": "a"}]}]
    narrowed = suite(["--providers", "echo"], tests=tests, providers=["echo", "file://subject.mjs"])
    answer = embedded("run", narrowed, "--bundle-only")
    assert (answer.exit, counts(answer)) == (3, {"planned": 2, "passed": 1, "missing": 1})


def test_only_the_rows_whose_graders_could_not_be_watched_are_unscored(cli, embedded, monkeypatch, tmp_path):
    """As with a Promptfoo that has renamed a function."""
    hooks = shutil.copytree(Path(sandbox_scripts.__file__).parent, tmp_path / "inside")
    hook = hooks / "promptfoo_hook.mjs"
    write(hook, hook.read_text().replace("callProviderWithContext:", "callProviderAsItWasOnceNamed:"))
    monkeypatch.setattr(sandbox_scripts, "files", lambda package: hooks)
    right, wrong = {"type": "equals", "value": "a"}, {"type": "equals", "value": "b"}
    judged = {"type": "llm-rubric", "value": "ok", "provider": {"id": "file://judge.mjs", "config": {"mode": "silent"}}}
    checks = [[right], [wrong, judged], [right, judged], [{"type": "assert-set", "assert": [judged]}]]
    tests = [{"vars": {"q": "a"}, "assert": one} for one in checks]
    answer = embedded("run", suite(tests=tests), "--bundle-only", "--out", "bundle")
    assert (exit_status_cause(answer)[1], counts(answer)) == (
        "succeeded",
        {"planned": 4, "passed": 1, "failed": 1, "unscored": 2},
    )
    assert "4 rows against the native result, read again" in cli("verify", "bundle").data["checked"]


def test_a_grader_file_that_is_made_lenient_cannot_hide_a_regression(cli):
    check = {"type": "javascript", "value": "file://checks/polite.mjs", "metric": "polite"}
    folder = suite(tests=[{"vars": {"q": "please"}, "assert": [check]}])
    runs = []
    for body in ("output.includes('please')", "true"):
        write("suite/checks/polite.mjs", f"export default (output) => {body};")
        runs.append(cli("run", folder).data["runId"])
    compared = cli("compare", *runs)
    assert (compared.exit, compared.codes) == (3, ["grader_changed"])


def test_a_promptfoo_run_that_gave_up_on_its_target_cannot_pass(embedded, home, sandbox, upstream):
    upstream.behave = lambda call: call.send({}, 403)
    scenario = {"config": [{"vars": {"q": n}} for n in range(9)], "tests": [{"assert": [{"type": "is-json"}]}]}
    target = {"id": "http", "config": {"url": upstream.url, "method": "POST", "body": {"q": "{{prompt}}"}}}
    write("suite/config.json", json.dumps({"prompts": ["{{q}}"], "providers": [target], "scenarios": [scenario]}))
    runner = {"framework": "promptfoo", "version": VERSIONS["promptfoo"], "entry": "config.json", "args": ["-j", "1"]}
    assert upstream.destination in embedded("validate", workflow(runner)).data["warnings"][0]["message"]
    configure(home, network=[upstream.destination])
    answer = embedded("run", workflow(runner, network=[upstream.destination]), "--bundle-only")
    assert (exit_status_cause(answer), len(upstream.seen)) == ((3, "subject_error", "target_refused"), 1)
