"""A `.env` file is never packed, so a workflow must account for each name that its suite would load."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import evalledger
from evalledger_host.workflows.scaffold import TESTED_VERSIONS
from evalledger_kernel.canonical import digest
from tests.support.paths import shared_file, write
from tests.support.suites import dataset, workflow

VALUE = "value-5d1c"
CONFIG = "prompts: [hi]\nproviders: [echo]\n"
ENTRIES = {
    "promptfoo": ("promptfooconfig.yaml", CONFIG),
    "deepeval": ("test_it.py", "def test_it(): ..."),
    "inspect": ("task.py", ""),
}
LOADS = "from dotenv import load_dotenv\nload_dotenv()"


def suite(framework="promptfoo", args=(), **environment):
    entry, text = ENTRIES[framework]
    write(f"suite/{entry}", text)
    runner = {"framework": framework, "version": TESTED_VERSIONS[framework], "entry": entry, "args": list(args)}
    return workflow(runner, **environment)


@pytest.fixture
def refusal(embedded):
    """Gives the message with which `validate` refuses the suite, or an empty one."""

    def of():
        answer = embedded("validate", "suite")
        assert VALUE not in answer.out + answer.err
        assert answer.exit in (0, 2), answer.out
        return answer.error["message"] if answer.exit else ""

    return of


@pytest.mark.parametrize(
    ("framework", "files", "loaded", "unloaded"),
    [
        ("promptfoo", {".gitignore": ".env"}, [".env"], ["../.env", ".env.local", ".env.example", "lib/.env"]),
        ("inspect", {}, [".env", "../.env"], [".env.local", "lib/.env"]),
        ("deepeval", {}, [".env", ".env.local"], ["../.env", ".env.staging", ".env.example"]),
        ("deepeval", {".env": "APP_ENV=staging"}, [".env.staging"], [".env.production"]),
        ("promptfoo", {"lib/app/bot.py": LOADS}, ["lib/app/.env", "lib/.env", "../.env"], ["other/.env"]),
        ("promptfoo", {"lib/bot.js": "require('dotenv').config()"}, ["lib/.env"], ["../.env"]),
        ("inspect", {"lib/bot.py": "Config(env_file='conf/.env.test')"}, ["conf/.env.test"], ["conf/.env"]),
        ("inspect", {"bot.py": "load(f'.env.{stage}')"}, [".env.ci"], [".env.example", ".env.sample"]),
        ("promptfoo", {"bot.sh": "source prod.env", ".gitignore": "*.env"}, ["prod.env"], ["other.env"]),
        ("promptfoo", {"bot.sh": "source prod.env"}, [], ["prod.env"]),
        *(
            ("promptfoo", {"promptfooconfig.yaml": CONFIG + options}, [".env.a", "conf/.env.b"], [".env.c"])
            for options in (
                "commandLineOptions:\n  envPath: [.env.a, 'conf/.env.b']\n  # envPath: .env.c",
                "commandLineOptions:\r\n  envPath:\r\n    - .env.a  # .env.c\r\n    - ./conf/.env.b\r\n",
                'commandLineOptions: {"envPath": ".env.a,conf/.env.b"}',
            )
        ),
    ],
)
def test_exactly_the_files_that_would_be_loaded_and_are_not_packed_count(refusal, framework, files, loaded, unloaded):
    suite(framework, ignoreEnv=["APP_ENV"])
    for name, text in files.items():
        write(f"suite/{name}", text)
    for name in [*loaded, *unloaded]:
        file = write(f"suite/{name}", f"PROMPT={VALUE}\n")
        assert (f"{file.name}:1: the suite would load `PROMPT`" in refusal()) == (name in loaded), name
        file.unlink()


@pytest.mark.parametrize("args", [["--env-file", ".env.a"], ["--env-path=.env.b,.env.a"]])
def test_a_file_in_promptfoos_arguments_counts_and_is_packed_empty(embedded, refusal, args):
    suite(args=args)
    write("suite/.env.a", f"PROMPT={VALUE}")
    assert "would load `PROMPT`" in refusal()
    suite(args=args, env={"PROMPT": VALUE})
    assert refusal() == ""
    assert {file["path"]: file["digest"] for file in embedded("pack", "suite").data["files"]}[".env.a"] == digest(b"")


def test_a_file_that_promptfoo_requires_cannot_be_outside_the_root(refusal):
    write(".env", f"PROMPT={VALUE}")
    write(suite(env={"PROMPT": VALUE}) / "promptfooconfig.yaml", CONFIG + "commandLineOptions: {envPath: ../.env}")
    assert "told to load .env, which leaves the suite's root" in refusal()


def test_each_name_is_declared_with_its_value_or_as_a_secret_or_is_set_aside(refusal):
    write("suite/.env", f'\ufeff# settings\r\n\r\nexport PROMPT="{VALUE}"\r\nOPENAI_API_KEY={VALUE}\r\nDEBUG=1#on\r\n')
    suite()
    assert [line.split(" ")[0] for line in refusal().splitlines()] == [f"suite/.env:{line}:" for line in (3, 4, 5)]
    declared = {"secrets": ["OPENAI_API_KEY"]}
    suite(env={"PROMPT": VALUE, "DEBUG": "1"}, **declared)
    assert refusal() == ""
    suite(env={"PROMPT": "older"}, ignoreEnv=["DEBUG"], **declared)
    assert "`PROMPT` has another value here than under `environment.env`" in refusal()
    suite(env={"PROMPT": "older"}, ignoreEnv=["DEBUG", "PROMPT"], **declared)
    assert refusal() == ""


def test_the_value_that_counts_is_the_one_that_deepeval_would_end_with(refusal):
    write("suite/.env", "PROMPT=base")
    write("suite/.env.local", "STEM=local\nPROMPT=${STEM}-2")
    write("suite/bot.py", LOADS)
    suite("deepeval", env={"STEM": "local", "PROMPT": "base"})
    assert refusal().startswith("suite/.env.local:2: `PROMPT` has another value")
    suite("deepeval", env={"STEM": "local", "PROMPT": "local-2"})
    assert refusal() == ""


def test_an_address_that_the_gateway_would_replace_cannot_be_declared(refusal):
    write("suite/.env", "OPENAI_BASE_URL=http://localhost:8000/v1")
    suite(secrets=["OPENAI_API_KEY"], env={"OPENAI_BASE_URL": "http://localhost:8000/v1"})
    assert "only the host says where OPENAI_API_KEY is sent" in refusal()


def test_what_a_separate_subject_loads_is_declared_for_the_subject(refusal):
    write("suite/.env", f"PROMPT={VALUE}")
    write("suite/agent.py", LOADS)
    subject = {"command": ["python", "agent.py"], "paths": ["agent.py"]}
    dataset(subject, env={"PROMPT": VALUE})
    assert "declare it under `subject.env`" in refusal()
    dataset(subject | {"env": {"PROMPT": VALUE}})
    assert refusal() == ""


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (f"A=1\nPROMPT: {VALUE}\n", ".env:2: this line is not NAME=value"),
        (f"KEY=-----BEGIN\n{VALUE}=\n", ".env:2: this line is not NAME=value"),
        (f"PROMPT={VALUE}".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_whole_is_refused_without_quoting_it(refusal, content, words):
    suite()
    write("suite/.env", content)
    assert words in refusal()


def test_a_virtual_environment_of_that_name_is_no_such_file(refusal):
    suite()
    write("suite/.env/pyvenv.cfg", "home = /usr")
    assert refusal() == ""


def test_a_managed_run_and_the_sdk_are_refused_too(remote, team):
    suite()
    write("suite/.env", f"PROMPT={VALUE}")
    assert "`PROMPT`" in remote("run", "suite", "--managed").error["message"]
    with pytest.raises(evalledger.BadInputError, match="`PROMPT`"):
        team.admin.submit("suite")
    assert remote("runs").data["runs"] == []


def test_init_sorts_every_name_and_writes_no_secret(embedded, refusal):
    plain = {"PROMPT": 'say "né"\n: #1', "MAX_TOKENS": "0100", "PASS_RATE": "0.8", "MODEL": "claude-3-5-haiku-20241022"}
    granted = {"OPENAI_API_KEY": VALUE, "SEARCH_TOKEN": VALUE}
    set_aside = {
        "OPENAI_BASE_URL": "http://localhost:8000/v1",
        "ANTHROPIC_API_KEY": "",
        "DB_PASS": VALUE,
        "SECRET_KEY_BASE": VALUE,
        "AWS_SECRET_ACCESS_KEY": VALUE,
        "EVALLEDGER_TOKEN": VALUE,
        "DATABASE_URL": f"postgres://app:{VALUE}@localhost/app",
        "SEARCH_URL": f"http://localhost/?api_key={VALUE}",
        "JUDGE": f"sk-{VALUE}",
        "ACCOUNT": f"{VALUE}9f3KqT7xB2mW8zLr4VnY",
        "HEADER": "x ${SEARCH_TOKEN}",
    }
    lines = (
        f"{name}={json.dumps(value, ensure_ascii=False)}\n" for name, value in (plain | granted | set_aside).items()
    )
    write("suite/.env", "".join(lines))
    write("suite/task.py", "from inspect_ai import task\n@task\ndef it(): ...")
    said, text = embedded.text("init", "suite").out, Path("suite/evalledger.yaml").read_text()
    environment = yaml.safe_load(text)["environment"]
    assert (environment["env"], environment["secrets"]) == (plain, list(granted))
    assert environment["ignoreEnv"] == list(set_aside)
    assert (VALUE in said + text, "Left out DB_PASS" in said, refusal()) == (False, True, "")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), [(".env", []), (".env.staging", ["--managed"])])
def test_a_suite_that_its_env_file_breaks_is_refused_and_once_sorted_fails(cli, sandbox, name, options):
    folder = Path(shutil.copytree(shared_file("cases/suites/dotenv"), "suite"))
    (folder / "dot-env").rename(folder / name)
    if name != ".env":
        config = folder / "promptfooconfig.yaml"
        write(config, config.read_text() + f"commandLineOptions:\n  envPath: {name}\n")
    refused = cli("run", folder, *options)
    assert (refused.exit, "`BOT_PROMPT`" in refused.error["message"], "v2" in refused.out) == (2, True, False)
    (folder / "evalledger.yaml").unlink()
    assert cli("init", folder).data["env"] == ["BOT_PROMPT"]
    answer = cli("run", folder, *options)
    assert (answer.exit, answer.data["counts"]["failed"]) == (1, 1)
