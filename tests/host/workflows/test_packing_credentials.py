"""What git ignores stays out of a suite, and so do credential files."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from evalledger_host.workflows.resolution import resolve_workflow
from tests.support.fake_credentials import FAKE_CREDENTIALS, KEY, leaked
from tests.support.paths import DATASET, program, write
from tests.support.suites import workflow

SUITE = Path("repository/evals/suite")
OWN_FILES = {"duration.py", "durations.csv"}


def git(*arguments, folder="repository"):
    command = [program("git"), "-C", folder, "-c", "user.name=a", "-c", "user.email=a@b", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture(autouse=True)
def _repository(monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", os.fspath(Path("settings").resolve()))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.fspath(write("settings/git/config", "").resolve()))
    shutil.copytree(DATASET, SUITE, ignore=shutil.ignore_patterns("__pycache__"))
    git("init")


@pytest.fixture
def extra(embedded):
    def packed(suite=SUITE):
        paths = {file["path"] for file in embedded("pack", suite).data["files"]}
        assert paths >= OWN_FILES
        return paths - OWN_FILES

    return packed


def plant(*names, text="x", suite=SUITE):
    for name in names:
        write(suite / name, text)


def add_to_workflow(text):
    write(SUITE / "evalledger.yaml", (SUITE / "evalledger.yaml").read_text() + text)


def test_the_suite_is_what_git_does_not_ignore(extra):
    write("repository/.gitignore", "*.log\r\n/evals/suite/out/\r\ncache/\r\n!evals/\r\ndocs/**\r\n".encode("utf-8-sig"))
    write("repository/evals/.gitignore", "!keep.log\n/suite/local.*\n")
    write("repository/.git/info/exclude", "*.pem\n")
    write("settings/git/ignore", "*.swp\n")
    write(SUITE / ".gitignore", "!data/\n")
    plant("a.log", "keep.log", "out/a", "data/out/a", "data/cache/a", "cache", "local.txt", "data/a.pem", "a.swp")
    plant("forced.log", "out/forced", "docs/a")
    git("add", "--force", "forced.log", "out/forced", folder=SUITE)
    by_git = set(git("ls-files", "--cached", "--others", "--exclude-standard", folder=SUITE).split())
    expected = {".gitignore", "keep.log", "data/out/a", "cache", "forced.log", "out/forced", "docs/a"}
    assert extra() == by_git - OWN_FILES - {"evalledger.yaml", "gate.yaml"} == expected


def test_a_worktree_has_the_repositorys_excludes_and_the_users_own_file_is_found(extra):
    git("add", ".")
    git("commit", "-m", "suite")
    git("worktree", "add", "../other")
    write("repository/.git/info/exclude", "*.log\n")
    git("config", "core.excludesFile", os.fspath(write("mine", "*.swp\n").resolve()))
    plant("a.log", "a.swp", "a.txt", suite=Path("other/evals/suite"))
    assert extra("other/evals/suite") == {"a.txt"}


@pytest.mark.parametrize("rule", ["evals/", "*", "/evals/**", "evals/suite/*"])
def test_a_suite_in_an_ignored_folder_is_packed_under_the_other_rules(extra, rule):
    write("repository/.gitignore", f"*.pem\n{rule}\n")
    plant("server.pem", "data/a.txt")
    assert extra() == {"data/a.txt"}


def test_without_git_the_rules_hold_and_a_warning_says_what_is_unknown(embedded, extra, monkeypatch):
    write("repository/.gitignore", "*.log\n")
    plant("a.log")
    git("add", ".")
    monkeypatch.setenv("PATH", "/nowhere")
    assert extra() == set()
    assert "left out even if git tracks it" in embedded("validate", SUITE).data["warnings"][0]["message"]


@pytest.mark.parametrize("command", [["pack"], ["validate"], ["run"], ["run", "--managed"]])
def test_credential_files_are_refused_by_name_and_by_content(embedded, home, command):
    named = ["id_rsa", "server.pem", "prod.env", ".envrc", ".npmrc", ".netrc", ".aws/credentials"]
    plant(*named, "service-account.json")
    plant("id_rsa.pub", "example.env", "credentials.py")
    plant("ca.pem", text="-----BEGIN CERTIFICATE-----\n")
    for number, (text, _) in enumerate(FAKE_CREDENTIALS.values()):
        write(SUITE / f"notes/{number}.txt", f"first\n{text}\n".encode("utf-16" if number % 2 else "utf-8"))
    plant(f"{KEY}.txt")
    answer = embedded(*command, SUITE)
    places = {(one["file"], one["line"]) for one in answer.error["problems"]}
    by_name = {(name, None) for name in (*named, "service-account.json", "[masked-credential].txt")}
    assert places == by_name | {(f"notes/{number}.txt", 2) for number in range(len(FAKE_CREDENTIALS))}
    assert (answer.exit, leaked(answer.out + answer.err), home.postgres.exists()) == (2, [], False)


def test_a_file_that_the_workflow_includes_outright_is_packed(embedded, extra):
    write("repository/.gitignore", "fixtures/\n")
    plant("fixtures/test.pem", "fixtures/other.pem", "leak.txt", ".env", text=KEY)
    add_to_workflow("include: [fixtures/test.pem, ./leak.txt]\n")
    assert extra() == {"fixtures/test.pem", "leak.txt"}
    workflow = (SUITE / "evalledger.yaml").read_text()
    (SUITE / "link").symlink_to(write("outside", "x").resolve())
    write(SUITE / ".evalledgerignore", "link\n")
    for name in ("fixtures", "'*.txt'", ".env", "absent", "link"):
        write(SUITE / "evalledger.yaml", workflow.replace("./leak.txt", f"leak.txt, {name}"))
        assert "is not a file that can be packed" in embedded("pack", SUITE).error["message"]


def test_init_names_a_credential_file(embedded):
    plant("promptfooconfig.yaml", "id_rsa", suite=Path("new"))
    assert "id_rsa: this has the name of a credential file" in embedded.text("init", "new").out


def test_an_environment_file_that_promptfoo_names_is_packed_empty_whatever_its_name(embedded):
    runner = {"framework": "promptfoo", "version": "0.121.20", "entry": "a.yaml", "args": ["--env-file", "prod.env"]}
    suite = workflow(runner, secrets=["OPENAI_API_KEY"])
    plant("a.yaml", suite=suite)
    plant("prod.env", text=f"OPENAI_API_KEY={KEY}\n", suite=suite)
    with_copy = resolve_workflow(suite, None, [], Path("copy"))
    assert (with_copy.empty_env_files, Path("copy/prod.env").read_bytes()) == ({"prod.env"}, b"")
    assert embedded("pack", suite).data["workflow"] == with_copy.pinned.digest


def test_other_spellings_of_an_env_file_are_refused_and_their_templates_are_not(embedded, extra):
    harmless = {".env-example", ".env_template", "settings.env.js", "prod.env.sample"}
    plant(*harmless)
    assert extra() == harmless
    names = (".env-prod", ".env_local", "prod.env.local", "prod.env.bak")
    plant(*names, text="DB_PASS=hunter2")
    refused = embedded("pack", SUITE)
    assert (refused.exit, [name for name in names if name not in refused.out]) == (2, [])


def test_an_npmrc_with_only_switches_is_packed(embedded, extra):
    plant(".npmrc", text="engine-strict=true\r\n\r\nfund = false\r\n")
    assert extra() == {".npmrc"}
    plant(".npmrc", text="engine-strict=true\n_auth=YTpi\n")
    assert "the name of a credential file" in embedded("pack", SUITE).out
