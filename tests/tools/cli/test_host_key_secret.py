"""`EVALLEDGER_HOST_KEY`: the forms in which CI systems deliver it, and where it must never go."""

import os
import stat
import subprocess
from base64 import b64encode
from pathlib import Path

import pytest

from tests.support.paths import write
from tests.support.records import files_holding
from tests.support.releases import imported, refusal
from tests.support.suites import shell

VARIABLE = "EVALLEDGER_HOST_KEY"
FORMS = {
    "as it is": lambda pem: pem,
    "escaped": lambda pem: pem.replace("\n", "\\n"),
    "escaped CRLF in quotes": lambda pem: '"' + pem.replace("\n", "\\r\\n") + '"',
    "CRLF": lambda pem: pem.replace("\n", "\r\n"),
    "on one line": lambda pem: pem.replace("\n", " "),
    "base64": lambda pem: b64encode(pem.encode()).decode() + "\n",
    "a file": lambda pem: str(write("variable", "\ufeff" + pem.strip().replace("\n", "\r\n")).resolve()),
    "a file of base64": lambda pem: str(write("variable", b64encode(pem.encode()).decode())),
}


@pytest.fixture
def made(embedded):
    return embedded("host", "key", "--out", "host.pem")


@pytest.fixture
def pem(made):
    text = Path("host.pem").read_text()
    Path("host.pem").unlink()
    return text


def test_a_pair_is_made_privately_and_replaces_nothing(embedded, made, home):
    text = Path("host.pem").read_text()
    assert stat.S_IMODE(Path("host.pem").stat().st_mode) == 0o600
    assert text.splitlines()[1] not in made.out + made.err
    assert not home.keys.exists()
    assert refusal(embedded("host", "key", "--out", "host.pem")) == (2, "already_exists")
    assert Path("host.pem").read_text() == text


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_key(embedded, made, pem, monkeypatch, form):
    monkeypatch.setenv(VARIABLE, FORMS[form](pem))
    shown = embedded("host", "key").data
    assert shown["keyId"] == made.data["keyId"]
    assert Path(shown["file"]).read_text() == Path("host.pub.pem").read_text()


def test_it_signs_and_is_trusted_without_reaching_the_home(cli, made, pem, monkeypatch):
    monkeypatch.setenv(VARIABLE, pem)
    assert imported(cli, "+", "--bundle-only", "--out", "run").data["host"] == made.data["keyId"]
    assert cli("verify", "run").exit == 0
    assert imported(cli, "+").data["host"] == made.data["keyId"]
    assert not files_holding(pem.splitlines()[1], Path())


def test_it_signs_for_a_server(remote, made, pem, monkeypatch):
    remote("host", "enrol", "host.pub.pem", "--scope", "ci")
    monkeypatch.setenv(VARIABLE, pem)
    assert imported(remote, "+").data["host"] == made.data["keyId"]


def test_a_wrong_value_is_refused_unseen_and_no_other_key_signs(embedded, pem, monkeypatch, home):
    body = pem.splitlines()[1]
    for value in (pem[:70], pem.replace(body, body[:-8]), body, "/no/such/file", " ", Path("host.pub.pem").read_text()):
        monkeypatch.setenv(VARIABLE, value)
        answer = imported(embedded, "+", "--bundle-only", "--out", "run.zip")
        assert refusal(answer) == (2, "invalid_key")
        assert VARIABLE in answer.out
        assert body[24:40] not in answer.out + answer.err
    assert not Path("run.zip").exists()
    assert not home.keys.exists()


def test_a_key_file_in_the_suites_folder_is_not_packed(embedded, pem, monkeypatch):
    suite = shell("true")
    before = embedded("validate", suite).data
    monkeypatch.setenv(VARIABLE, str(write(suite / "variable", b64encode(pem.encode()).decode())))
    assert embedded("validate", suite).data == before


def test_a_suite_cannot_declare_it_as_a_secret(embedded, sandbox, pem, monkeypatch):
    monkeypatch.setenv(VARIABLE, pem)
    answer = embedded("run", shell("true", secrets=[VARIABLE]), "--bundle-only")
    assert (answer.data["cause"], answer.data["gate"]["verdict"]) == ("secret_not_granted", "inconclusive")
    assert "never given to a suite" in answer.data["explanation"]


@pytest.mark.slow
def test_neither_git_nor_the_sandbox_nor_a_subject_gets_it(embedded, sandbox, pem, monkeypatch):
    suite = shell(f'env | grep -q -e {VARIABLE} -e "PRIVATE KEY" && exit 1')
    subprocess.run(["git", "init", "-q"], check=True)
    for name in ("git", "bwrap"):
        script = f'#!/bin/sh\nenv >> "{Path.cwd()}/{name}.seen"\nPATH="{os.environ["PATH"]}" exec {name} "$@"\n'
        write(f"programs/{name}", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('programs').resolve()}:{os.environ['PATH']}")
    monkeypatch.setenv(VARIABLE, pem)
    assert embedded("run", suite, "--bundle-only", "--out", "run").exit == 0
    assert Path("git.seen").exists()
    assert Path("bwrap.seen").exists()
    assert not files_holding(pem.splitlines()[1], Path())
