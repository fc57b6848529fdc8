"""The Promptfoo and DeepEval examples, from `init` to `verify`."""

import json
import shutil

import pytest

from tests.support.paths import REPOSITORY, program
from tests.support.records import artifacts, counts
from tests.support.suites import VERSIONS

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
