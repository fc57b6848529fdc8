"""What `init` makes of a suite that sits beside its application."""

import os
import shutil
from pathlib import Path

import pytest
import yaml

from evalledger_host.workflows.discovery.choices import Choices
from evalledger_host.workflows.scaffold import write_scaffold
from tests.support.paths import shared_file, write

CONFIG = "prompts: [hi]\nproviders: [echo]\ntests: [{assert: [{type: contains, value: hi}]}]\n"
TASK = "from inspect_ai import Task, task\n@task\ndef it(): return Task(dataset=[]{})\n"
TEST = "def test_it():\n    assert answer()\n"
FAKE_KEY = "sk-proj-" + "9f3KqT7xB2mW8zLr4VnY" * 3


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for name in [name for name in os.environ if name.endswith(("_KEY", "_TOKEN", "_BASE_URL"))]:
        monkeypatch.delenv(name)


def project(files):
    for name, text in {".git/HEAD": "", **files}.items():
        write(f"repo/{name}", text)


def tree():
    return {path: path.read_bytes() for path in Path("repo").rglob("*") if path.is_file()}


@pytest.fixture
def init(embedded):
    """Returns a function that sets up a folder of the project, and returns the workflow that was written."""

    def set_up(folder=".", *options):
        answer = embedded("init", f"repo/{folder}", *options)
        assert answer.exit == 0, answer.out
        return yaml.safe_load(Path("repo", folder, "evalledger.yaml").read_text())

    return set_up


@pytest.fixture
def refusal(embedded):
    """Returns a function that gives the message with which `init` refuses, having seen that it changed nothing."""

    def refused(folder=".", *options):
        before = tree()
        answer = embedded("init", f"repo/{folder}", *options)
        assert (answer.exit, tree()) == (2, before)
        return answer.error["message"]

    return refused


@pytest.mark.parametrize(
    ("files", "framework", "entry"),
    [
        ({"01_smoke.yaml": "\ufeff" + CONFIG, "grafana.yml": "providers: [{name: a}]"}, "promptfoo", "01_smoke.yaml"),
        ({"promptfooconfig.yaml": CONFIG, "other.yaml": CONFIG}, "promptfoo", "promptfooconfig.yaml"),
        ({"tests/test_unit.py": TEST, "tests/evals/test_quality.py": TEST}, "pytest", "tests/evals"),
        ({"checks.py": TEST, ".venv/lib/test_other.py": TEST}, "pytest", "checks.py"),
        ({"a/b/c/d/bench.py": TASK.format(", solver=own()"), "tests/test_a.py": TEST}, "inspect", "a/b/c/d/bench.py"),
        ({"grade.sh": 'echo "{}" > "$EVALLEDGER_RESULTS"'}, "command", "grade.sh"),
    ],
)
def test_the_suite_is_found_by_its_content(init, files, framework, entry):
    project(files)
    runner = init()["runner"]
    assert (runner["framework"], runner["entry"]) == (framework, entry)


def test_several_suites_are_listed_each_with_a_command_that_chooses_it(init, refusal):
    project({"a.yaml": CONFIG, "b.yaml": CONFIG})
    first, second = refusal().splitlines()[1:]
    assert first == "evalledger init repo --framework promptfoo --entry a.yaml"
    assert init(".", *second.split()[3:])["runner"]["entry"] == "b.yaml"


@pytest.mark.parametrize(
    ("solver", "is_needed"),
    [("", True), (", solver=[generate()]", True), (", solver=own()", False), (", model='mockllm/model'", False)],
)
def test_a_model_is_asked_for_only_if_the_task_needs_one(init, refusal, solver, is_needed):
    project({"t.py": TASK.format(solver)})
    if not is_needed:
        assert init()["runner"]["args"] == ["--model", "none"]
        return
    assert "--model" in refusal()
    workflow = init(".", "--model", "anthropic/claude-sonnet-4")
    assert workflow["runner"]["args"] == ["--model", "anthropic/claude-sonnet-4"]
    assert (workflow["runner"]["packages"], workflow["environment"]["secrets"]) == (
        ["anthropic"],
        ["ANTHROPIC_API_KEY"],
    )


def test_a_terminal_is_asked_for_the_suite_and_its_model():
    project({"a.py": TASK.format(""), "b.py": TASK.format("")})
    answers = iter(["2\n", "mockllm/model\n"])
    write_scaffold(Path("repo"), Choices(ask=lambda question: next(answers)), has_sandbox=True, private=[])
    runner = yaml.safe_load(Path("repo/evalledger.yaml").read_text())["runner"]
    assert (runner["entry"], runner["args"]) == ("b.py", ["--model", "mockllm/model"])


@pytest.mark.parametrize(
    "reaching",
    [
        {"evals/test_a.py": "from app.bot import answer\n" + TEST},
        {"evals/test_a.py": "from pathlib import Path\nPath(__file__).parents[1].joinpath('app/data.txt')\n" + TEST},
        {"evals/test_a.py": "open('app/data.txt')\n" + TEST},
        {
            "evals/test_a.py": "import sys, os\nsys.path.append(os.path.dirname(__file__) + '/../app')\nimport bot\n"
            + TEST
        },
        {"evals/test_a.py": "from app.bot import answer\ndef newer[T](x: T): ...\n" + TEST},
        {"evals/test_a.py": TEST, "conftest.py": ""},
        {"evals/test_a.py": "import numpy\n" + TEST, "requirements.txt": "numpy"},
        {"evals/c.yaml": CONFIG.replace("[echo]", "['file://../app/bot.py:answer']")},
        {"evals/c.yaml": CONFIG.replace("[hi]", "[file://p.js]"), "evals/p.js": "join(__dirname, '..', vars.file)"},
    ],
)
def test_the_root_holds_what_the_suite_reaches_for(init, reaching):
    project({"app/bot.py": "def answer(): ...", "app/data.txt": "", **reaching})
    assert init("evals")["root"] == ".."


def test_a_suite_that_reaches_for_nothing_keeps_its_own_root(init):
    project({"evals/c.yaml": CONFIG, "requirements.txt": "torch", "package.json": "{}"})
    workflow = init("evals")
    assert ("root" in workflow, "dependencies" in workflow["runner"]) == (False, False)


def test_a_suite_starts_where_its_relative_paths_lead_somewhere(init, refusal):
    test = "import numpy\nopen('cases.json')\n" + TEST
    project({"evals/test_a.py": test, "evals/cases.json": "[]", "requirements.txt": "numpy==2.1.3", "app.py": ""})
    workflow = init()
    assert (workflow["root"], workflow["runner"]["packages"]) == ("evals", ["numpy==2.1.3"])
    write("repo/evals/test_a.py", "import app\n" + test)
    assert "build that path from `__file__`" in refusal("evals")


def test_the_application_is_the_subject_and_all_that_grades_it_is_the_suite(init, embedded):
    imports = "from bot.agent import answer\nfrom evals.helpers import x\nfrom graders.exact import y\n"
    application = {"src/bot/agent.py": "open('prompts/system.txt')", "src/bot/tools.py": "", "prompts/system.txt": ""}
    suite = {
        "evals/test_a.py": imports + "open('data/answers.json')\n" + TEST,
        "evals/helpers.py": "",
        "evals/conftest.py": "",
        "graders/exact.py": "",
        "data/answers.json": "",
        "src/goldens.json": "",
    }
    project(application | suite)
    assert init("evals")["environment"]["env"] == {"PYTHONPATH": "src"}
    files = embedded("pack", "repo/evals").data["files"]
    assert {file["path"] for file in files if file["part"] == "subject"} == set(application)


@pytest.mark.parametrize(
    ("files", "dependencies", "packages", "has_version"),
    [
        ({}, None, ["pyyaml", "scikit-learn"], True),
        (
            {"requirements.txt": "PyYAML", "requirements-dev.txt": "pytest"},
            ["requirements.txt", "requirements-dev.txt"],
            ["scikit-learn"],
            False,
        ),
        ({"requirements.txt": "pyyaml", "pyproject.toml": "[tool.ruff]"}, ["requirements.txt"], ["scikit-learn"], True),
        (
            {
                "requirements.txt": "Resolved 2 packages",
                "pyproject.toml": "[project]\nname='a'\ndependencies=['pyyaml']",
            },
            ["pyproject.toml"],
            ["scikit-learn"],
            True,
        ),
    ],
)
def test_the_projects_own_files_give_its_packages(init, files, dependencies, packages, has_version):
    project({"test_a.py": "import json, yaml, sklearn\ntry: import ujson\nexcept ImportError: ...\n" + TEST, **files})
    runner = init()["runner"]
    assert (runner.get("dependencies"), runner["packages"], "version" in runner) == (
        dependencies,
        packages,
        has_version,
    )


def test_the_applications_files_are_added_to_the_suites_and_its_optional_imports_are_not_guessed(init):
    application = {"app.py": "import numpy\ndef answer():\n    import torch", "requirements.txt": "numpy"}
    project({"evals/test_a.py": "from app import answer\n" + TEST, "evals/requirements.txt": "pytest", **application})
    runner = init("evals")["runner"]
    assert (runner["dependencies"], runner["packages"]) == (["../requirements.txt", "requirements.txt"], [])


def test_a_judge_that_an_assertion_imports_gets_its_key(init):
    assertion = {"type": "python", "value": "from judge import grade\nreturn grade(output)"}
    config = {"prompts": ["hi"], "providers": ["echo"], "tests": [{"assert": [assertion]}]}
    project({"c.yaml": yaml.safe_dump(config), "judge.py": "def grade(output):\n    import anthropic"})
    workflow = init()
    assert (workflow["environment"]["secrets"], workflow["subject"]["paths"]) == (["ANTHROPIC_API_KEY"], [])


@pytest.mark.parametrize(
    ("files", "subject"),
    [
        (
            {
                "evals/test_a.py": "run(['bot-server'])\n" + TEST,
                "pyproject.toml": "[project]\nname = 'bot'\n[project.scripts]\nbot-server = 'bot.server:main'",
                "bot/server.py": "",
            },
            "../bot",
        ),
        ({"evals/c.yaml": CONFIG + "defaultTest: {vars: {file: src/SKILL.md}}", "src/SKILL.md": ""}, "../src/SKILL.md"),
    ],
)
def test_an_application_that_is_only_named_is_the_subject(init, files, subject):
    project(files)
    assert init("evals")["subject"]["paths"] == [subject]


def test_a_module_inside_a_package_does_not_hide_a_library_of_its_name(init):
    package = {"bot/__init__.py": "", "bot/server.py": "import mcp", "bot/mcp.py": ""}
    project({"test_a.py": "import bot.server\n" + TEST, **package})
    workflow = init()
    assert (workflow["runner"]["packages"], "env" in workflow["environment"]) == (["mcp"], False)


def test_a_module_of_the_project_is_not_taken_for_a_package(init):
    test = "import sys\nsys.path.append(find_it())\nimport judge\n" + TEST
    project({"test_a.py": test, "harness/parts/judge.py": ""})
    assert init()["runner"]["packages"] == []


@pytest.mark.parametrize(
    ("application", "set_here", "secrets"),
    [
        ("from langchain_anthropic import ChatAnthropic", [], ["ANTHROPIC_API_KEY"]),
        ("import litellm\nlitellm.completion(model='groq/llama3')", [], ["GROQ_API_KEY"]),
        ("import os\nos.environ['SEARCH_KEY']\nos.getenv('SLACK_TOKEN')", [], ["SEARCH_KEY"]),
        ("import os\nos.getenv('SLACK_TOKEN')", ["SLACK_TOKEN", "OPENAI_API_KEY"], ["SLACK_TOKEN"]),
        ("import openai, anthropic", ["ANTHROPIC_API_KEY"], ["ANTHROPIC_API_KEY"]),
        ("import openai\ndef never_called():\n    import anthropic", [], ["OPENAI_API_KEY"]),
        ("import openai, os\nos.environ.setdefault('OPENAI_API_KEY', 'none')", [], []),
        ("from google import genai", ["GOOGLE_API_KEY"], ["GOOGLE_API_KEY"]),
    ],
)
def test_the_keys_are_those_of_the_code_that_the_suite_reaches(init, monkeypatch, application, set_here, secrets):
    for name in set_here:
        monkeypatch.setenv(name, "value")
    unreached = {"deploy.py": "import os\nos.environ['DEPLOY_TOKEN']", ".env.example": "DEPLOY_TOKEN=\n"}
    project({"tests/test_a.py": "import app\n" + TEST, "app.py": application, **unreached})
    assert init()["environment"]["secrets"] == secrets


def test_a_host_that_the_suite_calls_is_declared_with_the_line_that_grants_it(embedded):
    application = "import requests\nBASE = 'https://search.acme.dev'\ndef answer(q): requests.get(f'{BASE}/v1/{q}')"
    project({"test_a.py": "from app import answer\n" + TEST, "app.py": application + "\nHELP = 'https://acme.dev'"})
    assert 'teams: {default: {network: ["search.acme.dev:443"]}}' in embedded.text("init", "repo").out
    assert yaml.safe_load(Path("repo/evalledger.yaml").read_text())["environment"]["network"] == ["search.acme.dev:443"]


def test_a_variable_that_the_suite_must_have_comes_from_the_template_or_is_asked_for(init, refusal):
    test = "import os\nos.environ['BOT_MODEL'], os.environ['BOT_TONE']\n" + TEST
    project({"test_a.py": test, ".env.example": "BOT_MODEL=small\nBOT_TONE=<your tone>\n"})
    assert "--env BOT_TONE=VALUE" in refusal()
    assert init(".", "--env", "BOT_TONE=dry")["environment"]["env"] == {"BOT_MODEL": "small", "BOT_TONE": "dry"}


def test_tests_that_the_project_keeps_out_by_a_marker_are_selected(init):
    test = "import pytest\npytestmark = pytest.mark.eval\n" + TEST
    project({"evals/test_a.py": test, "pytest.ini": "[pytest]\naddopts = -m 'not eval'\n"})
    assert init()["runner"]["args"] == ["-m", "eval or not eval"]


def test_what_cannot_be_packed_is_left_out_and_ignored_data_is_taken_in(init, embedded):
    files = {".gitignore": "*.csv", "cases.csv": "", "docs/key [1].md": FAKE_KEY, "env/pyvenv.cfg": ""}
    project({"test_a.py": "open('cases.csv')\n" + TEST, ".evalledgerignore": "notes", **files})
    Path("repo/latest").symlink_to("nowhere")
    assert init()["include"] == ["cases.csv"]
    packed = [file["path"] for file in embedded("pack", "repo").data["files"]]
    assert packed == [".evalledgerignore", ".gitignore", "cases.csv", "test_a.py"]
    assert Path("repo/.evalledgerignore").read_text().startswith("notes\n")


def test_a_test_that_holds_a_key_is_never_dropped_from_the_suite(init, refusal):
    project({"tests/test_a.py": TEST, "tests/test_b.py": f"KEY = '{FAKE_KEY}'\n{TEST}", ".venv/pyvenv.cfg": ""})
    assert "test_b.py:1: this holds what looks like a provider's key, and the suite needs it" in refusal()
    assert init(".", "--include", "repo/tests/test_b.py")["include"] == ["tests/test_b.py"]


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        ({"c.yaml": CONFIG.replace("[hi]", "[file://gone.txt]")}, [], "it names gone.txt, and there is no such file"),
        ({"c.yaml": CONFIG, ".env": "not a setting"}, [], "this line is not NAME=value"),
        ({"c.yaml": CONFIG}, ["--entry", "d.yaml"], "there is no d.yaml"),
        ({"c.yaml": CONFIG}, ["--framework", "jest"], "`jest` is not a framework that can be run"),
        ({"t.py": TASK.format(", sandbox='docker'")}, [], "it starts Docker"),
        ({"t.py": TASK.format("")}, ["--model", "gpt-4o"], "openai/gpt-4o"),
        ({"run.py": "print(1)"}, ["--entry", "run.py"], "--framework"),
        ({"run.py": "print(1)"}, ["--entry", "run.py", "--framework", "command"], "$EVALLEDGER_RESULTS"),
        ({"c.yaml": CONFIG, "../elsewhere.txt": ""}, ["--include", "elsewhere.txt"], "one of the project's own files"),
        ({"cases.csv": "input,expected\na,A\n"}, [], "--command"),
    ],
)
def test_a_suite_that_cannot_run_is_refused_with_its_cause(refusal, files, options, cause):
    project(files)
    assert cause in refusal(".", *options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"evals/test_a.py": "from bot import answer\ndef test_it(): assert answer('a') == 'A'"}, []),
        (
            {"evals/cases.csv": "question,expected\na,A\n", "ask.py": "import bot\nprint(bot.answer(input()))"},
            ["--command", "python ../ask.py"],
        ),
        (
            {
                "evals/go.py": "import bot, sys\nrow = f'a,{bot.answer(\"a\")},true'\n"
                "open(sys.argv[1], 'w').write('input,output,passed\\n' + row)"
            },
            ["--framework", "command", "--command", "python go.py $EVALLEDGER_RESULTS"],
        ),
    ],
)
def test_a_suite_beside_its_application_runs_as_init_wrote_it(cli, sandbox, files, options):
    project({"src/bot.py": "def answer(text): return text.upper()", **files})
    assert cli("init", "repo/evals", *options).data["subjectPaths"][-1] == "../src"
    assert cli("run", "repo/evals").data["counts"]["passed"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(("name", "folder"), [("parent-file", "evals"), ("init-other-name", ".")])
def test_a_promptfoo_suite_runs_as_init_wrote_it(cli, sandbox, name, folder):
    shutil.copytree(shared_file(f"cases/suites/{name}"), "repo")
    assert cli("init", f"repo/{folder}").exit == 0
    answer = cli("run", f"repo/{folder}")
    assert (answer.exit, answer.data["counts"]["passed"]) == (0, 1)


@pytest.mark.parametrize(
    ("library", "host"), [("agents", "api.openai.com:443"), ("litellm", "raw.githubusercontent.com:443")]
)
def test_a_host_that_a_library_works_without_is_blocked(init, library, host):
    project({"test_agent.py": f"import {library}\ndef test_it(): {library}.ask()\n"})
    assert init()["environment"]["blocked"] == [host]


def test_a_projects_own_module_named_agents_blocks_nothing(init):
    project({"test_agent.py": "from agents import Agent\ndef test_it(): Agent()\n", "agents.py": "class Agent: ..."})
    assert "blocked" not in init()["environment"]
