"""What `init` finds in a folder, and what it writes."""

from pathlib import Path

import pytest
import yaml

from tests.host.workflows.support import GATE, WORKFLOW
from tests.support.paths import write

TASK = "from inspect_ai import task\n@task\ndef it(): ...\n"
CONFIG = "promptfooconfig.yaml"


@pytest.mark.parametrize(
    ("name", "text", "secrets", "packages"),
    [
        (CONFIG, "providers: ['openrouter:openai/gpt-4o']", ["OPENROUTER_API_KEY"], []),
        (CONFIG, "providers: [deepseek:a, togetherai:chat:b]", ["DEEPSEEK_API_KEY", "TOGETHER_API_KEY"], []),
        (CONFIG, "providers: [azure:chat:a, google:gemini-2.5-pro]", ["AZURE_OPENAI_API_KEY", "GEMINI_API_KEY"], []),
        ("task.py", TASK + "from google import genai", ["GEMINI_API_KEY"], ["google-genai"]),
        ("task.py", TASK + "from openai import AzureOpenAI", ["AZURE_OPENAI_API_KEY"], ["openai"]),
        ("task.py", TASK + "import openai, os\nos.environ['DEEPSEEK_API_KEY']", ["DEEPSEEK_API_KEY"], ["openai"]),
    ],
)
def test_init_knows_each_providers_key(embedded, name, text, secrets, packages):
    write(f"suite/{name}", text)
    assert embedded("init", "suite").data["secrets"] == secrets
    assert yaml.safe_load(Path("suite/evalledger.yaml").read_text())["runner"].get("packages", []) == packages


def test_init_finds_the_suite_and_writes_files_that_validate(embedded, example_suite, sandbox):
    WORKFLOW.unlink()
    GATE.unlink()
    Path("suite/.venv").mkdir()
    Path("suite/.venv/python").symlink_to("/usr/bin/env")
    assert embedded("init", "suite").data["sandbox"] == "required"
    assert embedded("validate", "suite").exit == 0
    parts = {file["path"]: file["part"] for file in embedded("pack", "suite").data["files"]}
    assert [path for path, part in parts.items() if part == "subject"] == ["router.py"]


def test_init_overwrites_nothing(embedded, example_suite):
    gate = GATE.read_text()
    assert embedded("init", "suite").error["code"] == "already_exists"
    WORKFLOW.unlink()
    assert (embedded("init", "suite").exit, GATE.read_text()) == (0, gate)


def test_init_says_what_a_machine_without_a_sandbox_gives_up(embedded, example_suite, monkeypatch):
    WORKFLOW.unlink()
    monkeypatch.setenv("PATH", "")
    assert "can read your files" in embedded.text("init", "suite").out
    assert "sandbox: preferred" in WORKFLOW.read_text()


def test_init_without_a_suite_says_so(embedded):
    assert embedded("init", write("empty/notes.py", "def task(): ...").parent).error["code"] == "suite_not_found"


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


def test_init_takes_all_of_a_projects_deepeval_tests(embedded):
    for name in ("a", "b"):
        write(f"suite/tests/test_{name}.py", "from deepeval import assert_test\ndef test_it(): assert_test(...)")
    assert (embedded("init", "suite").data["entry"], embedded("validate", "suite").exit) == ("tests", 0)
