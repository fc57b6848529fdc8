"""What is particular to Promptfoo and DeepEval: their examples, plans, versions and projects."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.places import REPOSITORY, program, write
from tests.support.records import artifacts, counts, ending
from tests.support.suites import VERSIONS, configure, suite, workflow

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["promptfoo", "deepeval"])
def test_init_finds_what_an_example_says_and_the_example_runs_gates_and_verifies(cli, sandbox, name):
    program("node")
    example = REPOSITORY / "examples" / name
    shutil.copytree(example, "suite", ignore=shutil.ignore_patterns("evalledger.yaml"))
    assert cli("init", "suite").data["framework"] == name
    assert cli("validate", "suite").data["workflow"] == cli("validate", example).data["workflow"]
    answer = cli("run", example, "--out", "bundle")
    assert (answer.exit, answer.data["isolation"]) == (0, "sandbox")
    assert counts(answer) == {"planned": 5, "passed": 4, "failed": 1}
    assert "5 rows against the native result, read again" in cli("verify", "bundle").data["checked"]
    assert json.loads(artifacts("packages")[0])["packages"][name] == VERSIONS[name]


@pytest.mark.parametrize(
    ("file", "text", "secrets"),
    [
        ("promptfooconfig.yaml", "providers: [anthropic:messages:x]\n# - openai:gpt-4o\n", ["ANTHROPIC_API_KEY"]),
        (
            "evals/run.py",
            "from deepeval import evaluate\nfrom deepeval.metrics import GEval\nevaluate([])",
            ["OPENAI_API_KEY"],
        ),
    ],
)
def test_init_declares_the_keys_that_a_project_uses(embedded, file, text, secrets):
    write(f"suite/{file}", text)
    assert (embedded("init", "suite").data["entry"], embedded("validate", "suite").exit) == (file, 0)
    assert yaml.safe_load(Path("suite/evalledger.yaml").read_text())["environment"]["secrets"] == secrets


def promptfoo(version=VERSIONS["promptfoo"], **runner):
    write("suite/config.yaml", "prompts: [a]\nproviders: [echo]\n")
    return workflow({"framework": "promptfoo", "version": version, "entry": "config.yaml", **runner})


@pytest.mark.parametrize(
    ("runner", "words"),
    [
        ({"version": "0.121"}, "all three numbers"),
        ({"version": None}, "`runner.version` is required"),
        ({"packages": ["someone/repository"]}, "not a package's name"),
        ({"packages": ["a@file:../x"]}, "not a package's name"),
        ({"packages": ["pip:--index-url=x"]}, "not a package's name"),
        ({"args": ["--output=x.json"]}, "remove `--output`"),
        ({"scorer": "x"}, "judges its own rows"),
    ],
)
def test_a_promptfoo_workflow_that_is_not_pinned_or_not_inert_is_refused(embedded, runner, words):
    answer = embedded("run", promptfoo(**runner), "--bundle-only")
    assert (answer.exit, words in answer.error["message"]) == (2, True)


def test_a_missing_or_too_old_node_and_an_unknown_version_are_named(embedded, sandbox, upstream, monkeypatch, tmp_path):
    """Against a registry that the test made."""
    program("npm")
    release = {"name": "promptfoo", "version": "9.0.0", "engines": {"node": ">=999"}}
    listing = {"name": "promptfoo", "dist-tags": {"latest": "9.0.0"}, "versions": {"9.0.0": release}}
    upstream.behave = lambda call: call.send(listing)
    monkeypatch.setenv("npm_config_registry", upstream.url)
    monkeypatch.setenv("npm_config_update_notifier", "false")
    monkeypatch.setenv("npm_config_cache", str(tmp_path / "npm"))
    monkeypatch.setenv("EVALLEDGER_CACHE", str(tmp_path / "cache"))
    answer = embedded("run", promptfoo("9.0.0"), "--bundle-only")
    assert (ending(answer), "needs Node >=999" in answer.data["explanation"]) == (
        (3, "unsupported", "node_version"),
        True,
    )
    assert embedded("run", promptfoo("9.0.1"), "--bundle-only").error["code"] == "unknown_requirement"
    Path("bin").mkdir()
    Path("bin/bwrap").symlink_to(sandbox.program)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert ending(embedded("run", "suite", "--bundle-only")) == (3, "unsupported", "node_missing")


def test_a_result_from_another_version_than_the_pinned_one_is_no_score(embedded, sandbox):
    as_if_another = "import inspect_ai._eval.task.log as log; log.importlib_metadata.version = lambda name: '0.3.1'"
    answer = embedded("run", suite(as_if_another, each="answer = 'no'"), "--bundle-only")
    assert (ending(answer), answer.data["counts"]["failed"]) == ((3, "unsupported", "wrong_version"), 0)


def test_init_takes_all_of_a_projects_deepeval_tests(embedded):
    for name in ("a", "b"):
        write(f"suite/tests/test_{name}.py", "from deepeval import assert_test\ndef test_it(): assert_test(...)")
    assert (embedded("init", "suite").data["entry"], embedded("validate", "suite").exit) == ("tests", 0)


def test_a_promptfoo_run_that_gave_up_on_its_target_cannot_pass(embedded, home, sandbox, upstream):
    program("node")
    upstream.behave = lambda call: call.send({}, 403)
    scenario = {"config": [{"vars": {"q": n}} for n in range(9)], "tests": [{"assert": [{"type": "is-json"}]}]}
    target = {"id": "http", "config": {"url": upstream.url, "method": "POST", "body": {"q": "{{prompt}}"}}}
    write("suite/config.json", json.dumps({"prompts": ["{{q}}"], "providers": [target], "scenarios": [scenario]}))
    runner = {"framework": "promptfoo", "version": VERSIONS["promptfoo"], "entry": "config.json", "args": ["-j", "1"]}
    assert upstream.destination in embedded("validate", workflow(runner)).data["warnings"][0]["message"]
    configure(home, network=[upstream.destination])
    answer = embedded("run", workflow(runner, network=[upstream.destination]), "--bundle-only")
    assert (ending(answer), len(upstream.seen)) == ((3, "subject_error", "target_refused"), 1)
