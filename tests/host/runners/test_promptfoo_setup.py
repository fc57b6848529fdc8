"""What stops a Promptfoo run before it starts: a workflow that is not pinned, or a Node or version that is missing."""

from pathlib import Path

import pytest

from tests.support.paths import program, write
from tests.support.records import exit_status_cause
from tests.support.suites import VERSIONS, workflow

pytestmark = pytest.mark.slow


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
def test_a_promptfoo_workflow_with_an_unpinned_version_or_an_unsafe_setting_is_refused(embedded, runner, words):
    answer = embedded("run", promptfoo(**runner), "--bundle-only")
    assert (answer.exit, words in answer.error["message"]) == (2, True)


@pytest.fixture
def registry(sandbox, upstream, monkeypatch, tmp_path):
    """Points npm at a registry that the test made, whose only Promptfoo needs a Node that does not exist."""
    program("npm")
    release = {"name": "promptfoo", "version": "9.0.0", "engines": {"node": ">=999"}}
    listing = {"name": "promptfoo", "dist-tags": {"latest": "9.0.0"}, "versions": {"9.0.0": release}}
    upstream.behave = lambda call: call.send(listing)
    monkeypatch.setenv("npm_config_registry", upstream.url)
    monkeypatch.setenv("npm_config_update_notifier", "false")
    monkeypatch.setenv("npm_config_cache", str(tmp_path / "npm"))
    monkeypatch.setenv("EVALLEDGER_CACHE", str(tmp_path / "cache"))


def test_a_node_that_is_too_old_is_named(embedded, registry):
    answer = embedded("run", promptfoo("9.0.0"), "--bundle-only")
    assert (exit_status_cause(answer), "needs Node >=999" in answer.data["explanation"]) == (
        (3, "unsupported", "node_version"),
        True,
    )


def test_an_unknown_version_is_named(embedded, registry):
    assert embedded("run", promptfoo("9.0.1"), "--bundle-only").error["code"] == "unknown_requirement"


def test_a_missing_node_is_named(embedded, sandbox, monkeypatch, tmp_path):
    Path("bin").mkdir()
    Path("bin/bwrap").symlink_to(sandbox.program)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert exit_status_cause(embedded("run", promptfoo(), "--bundle-only")) == (3, "unsupported", "node_missing")
