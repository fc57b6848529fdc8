"""`init` declares the key of each provider that a suite uses."""

from pathlib import Path

import pytest
import yaml

from tests.support.places import write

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
