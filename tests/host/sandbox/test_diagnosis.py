"""What a user is told when the sandbox kept something from a suite. The errors are those of real programs."""

import pytest
import yaml

from tests.support.paths import program, write
from tests.support.records import exit_status_cause
from tests.support.suites import dataset, shell, suite, workflow

pytestmark = pytest.mark.slow

HIGHER_ROOT = "add `root: ..`"
SAVE = "\nopen(os.environ['EVALLEDGER_RESULTS'], 'w').write(json.dumps(row))\n"


def script(code, runner=None, **environment):
    """Writes a suite that runs some Python, and then saves `row`, which passes unless the code changes it."""
    write("suite/main.py", f"import json, os\nrow = {{'id': 'a', 'passed': True}}\n{code}{SAVE}")
    command = {"framework": "command", "command": ["python", "main.py"], **(runner or {})}
    return workflow(command, expect_cases=1, **environment)


def swallowing(code, handler, **settings):
    return script(f"try:\n    {code}\nexcept Exception as error:\n    {handler}", **settings)


def explanation_of(embedded, folder):
    return embedded("run", folder, "--bundle-only").data["explanation"]


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        ("open('../data/cases.json')", HIGHER_ROOT),
        ("import pathlib; (pathlib.Path(__file__).resolve().parent.parent / 'prompt.txt').read_text()", HIGHER_ROOT),
        ("open('/mnt/models/small.bin')", "add `mounts: [/mnt/models]` under `environment`"),
        ("open('ignored/cases.json')", "add `include: [ignored/cases.json]`"),
        ("open('cases.json')", "it starts in the workflow's `root`, where that is lib/cases.json"),
        ("open('../report.html', 'w')", "tried to write ../report.html"),
        ("import yaml", "add `packages: [pyyaml]` under `runner`; for your own code, add `root: ..`"),
        ("from google import genai", "add `packages: [google-genai]` under `runner`"),
        ("import tools", 'add `env: {PYTHONPATH: "lib"}` under `environment`'),
        ("os.environ['SEARCH_API_KEY']", "add `secrets: [SEARCH_API_KEY]` under `environment`"),
        ("os.environ['AZURE_OPENAI_API_KEY']", "add `secrets: [AZURE_OPENAI_API_KEY]` under `environment`"),
        ("os.environ['MODEL_NAME']", "add `env: {MODEL_NAME: VALUE}` under `environment`"),
    ],
)
def test_a_suite_that_crashes_is_told_the_line_to_add(embedded, sandbox, code, remedy):
    write("suite/lib/tools.py", "")
    write("suite/lib/cases.json", "[]")
    answer = embedded("run", script(code), "--bundle-only")
    assert (answer.exit, remedy in answer.data["explanation"].splitlines()[0]) == (3, True), answer.err


def test_the_projects_own_file_of_dependencies_is_offered_first(embedded, sandbox):
    write("suite/requirements.txt", "scikit-learn\n")
    remedy = "add `dependencies: [requirements.txt]` under `runner`, or `packages: [scikit-learn]` under `runner`"
    assert remedy in explanation_of(embedded, script("import sklearn.metrics"))


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        ("https://search.invalid/", "add `network: [search.invalid]` under `environment`"),
        ("http://search.invalid:8080/", "add `network: [search.invalid:8080]` under `environment`"),
    ],
)
def test_the_gateway_gives_the_line_for_a_host(embedded, sandbox, url, remedy):
    assert remedy in explanation_of(embedded, swallowing(f"import urllib.request as r; r.urlopen('{url}')", "pass"))


def test_the_line_keeps_what_the_workflow_already_lists(embedded, sandbox, monkeypatch, upstream):
    monkeypatch.setenv("OPENAI_API_KEY", "a key")
    monkeypatch.setenv("OPENAI_BASE_URL", upstream.url)
    folder = script("os.environ['ANTHROPIC_API_KEY']", secrets=["OPENAI_API_KEY"])
    assert "`secrets: [OPENAI_API_KEY, ANTHROPIC_API_KEY]`" in explanation_of(embedded, folder)


def test_the_line_for_a_file_above_the_root_makes_the_suite_pass(cli, sandbox):
    write("prompt.txt", "text")
    write(".evalledgerignore", "the home/\n")
    folder = script("open(os.path.dirname(os.path.abspath(__file__)) + '/../prompt.txt')")
    assert HIGHER_ROOT in cli("run", folder).data["explanation"]
    document = yaml.safe_load((folder / "evalledger.yaml").read_text())
    document["runner"]["command"] = ["python", "suite/main.py"]
    write(folder / "evalledger.yaml", yaml.safe_dump(document | {"root": ".."}))
    assert cli("run", folder).exit == 0


@pytest.mark.parametrize(
    ("handler", "exit_code", "outcome"),
    [
        ("row = {'id': 'a', 'error': repr(error) + str(error)}", 3, "errored"),
        ("row |= {'passed': False, 'output': f'Sorry: {error}'}", 1, "failed"),
        ("row['passed'] = False; print(error)", 1, "failed"),
    ],
)
def test_an_error_that_became_a_row_is_explained_and_changes_no_verdict(cli, sandbox, handler, exit_code, outcome):
    answer = cli("run", swallowing("import dotenv", handler), "--out", "bundle")
    assert (*exit_status_cause(answer), answer.data["counts"][outcome]) == (exit_code, "succeeded", None, 1)
    assert "The sandbox may be why some rows did not pass" in answer.err
    assert "`packages: [python-dotenv]`" in answer.err
    assert cli("show").data["explanation"] == answer.data["explanation"]
    assert ("sandbox" in cli.text("logs").out, cli("verify", "bundle").data["status"]) == (False, "succeeded")


def test_a_workers_advice_reaches_the_client(cli, sandbox):
    answer = cli("run", swallowing("import dotenv", "row = {'id': 'a', 'error': str(error)}"), "--managed")
    assert (answer.data["status"], "`packages: [python-dotenv]`" in answer.err) == ("succeeded", True)


def test_a_suite_that_retries_until_its_time_is_up_is_told_the_line_too(embedded, sandbox):
    retrying = "print(error); __import__('time').sleep(600)"
    answer = embedded("run", swallowing("open('../cases.json')", retrying, timeoutSeconds=5), "--bundle-only")
    assert (exit_status_cause(answer), HIGHER_ROOT in answer.err) == ((3, "timed_out", "time_limit"), True)


@pytest.mark.parametrize("code", ["row['passed'] = False", "print(\"No module named 'optional'\")"])
def test_a_wrong_answer_and_a_warning_in_a_run_that_passes_get_no_advice(embedded, sandbox, code):
    assert explanation_of(embedded, script(code)) is None


def test_a_failed_run_points_to_its_log_if_a_ledger_has_it(cli, sandbox):
    assert "Next: evalledger logs " in cli.text("run", shell("exit 1", cases=1)).out
    assert "evalledger logs" not in cli.text("run", "suite", "--bundle-only").out
    assert "evalledger logs" not in cli.text("run", shell("", cases=1)).out


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        ("import bs4", "add `packages: [beautifulsoup4]` under `subject`"),
        ("import helper", "the subject needs helper.py, and sees only its own files; add it to `paths`"),
        ("import os; os.environ['OPENAI_API_KEY']", "add `secrets: [OPENAI_API_KEY]` under `subject`"),
    ],
)
def test_a_separate_subjects_line_goes_under_subject(embedded, sandbox, code, remedy):
    write("suite/agent.py", code)
    write("suite/helper.py", "")
    assert remedy in explanation_of(embedded, dataset({"command": ["python", "agent.py"], "paths": ["agent.py"]}, 1))


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        ("require('@scope/client/v2')", "needs @scope/client, which is not installed"),
        ("import('zod')", "needs zod, which is not installed"),
        ("require('../src/agent')", HIGHER_ROOT),
        ("require('fs').readFileSync('../prompt.txt')", HIGHER_ROOT),
        ("require('fs').mkdirSync('/runtime/cache')", "tried to write /runtime/cache"),
        ("require('net').connect(8123, '127.0.0.1')", "add `network: [localhost:8123]` under `environment`"),
        ("require('net').connect(443, 'search.invalid')", "add `network: [search.invalid]` under `environment`"),
    ],
)
def test_nodes_errors_are_read_too(embedded, sandbox, code, remedy):
    program("node")
    write("suite/main.js", code)
    assert remedy in explanation_of(embedded, workflow({"framework": "command", "command": ["node", "main.js"]}))


def test_an_inspect_suite_with_no_gateway_is_told_the_host_that_it_tried(embedded, sandbox):
    each = "if case == 'c2':\n    import httpx\n    httpx.get('https://tokenizers.invalid/vocabulary')"
    answer = embedded("run", suite(each=each), "--bundle-only")
    assert "add `network: [tokenizers.invalid]` under `environment`" in answer.data["explanation"]
    assert (answer.exit, " of 4 cases in " in answer.err) == (3, True)
