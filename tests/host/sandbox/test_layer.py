"""A command writes beside its own files, on a layer that is thrown away."""

from pathlib import Path

import pytest

from evalledger_host.sandbox.process import Command, NoSandbox, Workspace
from evalledger_host.sandbox.runtime import Runtime
from evalledger_host.sandbox.supervisor import supervise
from evalledger_schemas.workflow import Environment
from tests.support.paths import write
from tests.support.records import exit_status_cause
from tests.support.suites import dataset


@pytest.fixture(params=["sandbox", "none"])
def confinement(request):
    return request.getfixturevalue("sandbox") if request.param == "sandbox" else NoSandbox()


@pytest.fixture
def workspace(tmp_path):
    made = Workspace(tmp_path / "work")
    write(made.suite / "data/cases.txt", "pinned\n").chmod(0o444)
    write(made.suite / "tool.sh", "#!/bin/sh\necho started\n").chmod(0o555)
    return made


def run(confinement, workspace, script, **settings):
    limits = Environment(**settings)
    command = Command(["/bin/sh", "-ec", script], {"PATH": "/usr/bin:/bin"})
    with confinement.start(command, workspace, Runtime("", workspace.support, [], {}), limits) as tree:
        return supervise(tree, workspace, limits, lambda: None, list, print)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.mark.parametrize(
    "change",
    [
        "mkdir .cache; echo 1 > .cache/report",
        "echo edited > data/cases.txt",
        'time=$(stat -c %y data/cases.txt); echo edited > data/cases.txt; touch -d "$time" data/cases.txt',
        "rm -r data tool.sh",
        "ln -sf /etc/passwd data/cases.txt; mkfifo pipe",
    ],
)
def test_what_a_command_changes_is_gone_for_the_next_and_never_reaches_the_pinned_files(confinement, workspace, change):
    pinned = contents(workspace.suite)
    assert run(confinement, workspace, change).exit_code == 0
    assert run(confinement, workspace, "./tool.sh; cat data/cases.txt; ls -A").exit_code == 0
    assert workspace.log.read_text().split() == ["started", "pinned", "data", "tool.sh"]
    assert contents(workspace.suite) == pinned


def test_an_untouched_layer_is_not_copied_again(confinement, workspace):
    for _ in range(2):
        run(confinement, workspace, "stat -c '%i %z' data/cases.txt")
    first, second = workspace.log.read_text().splitlines()
    assert first == second


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo a line >> data/cases.txt", None),
        ("head -c 600K /dev/zero > one; head -c 600K /dev/zero > data/two", "output_limit"),
        ("head -c 600K /dev/zero >> data/cases.txt; head -c 600K /dev/zero >&2", "output_limit"),
    ],
)
def test_only_what_is_added_counts_against_the_output_limit(confinement, workspace, script, cause):
    write(workspace.suite / "large.bin", bytes(3 << 20))
    failure = run(confinement, workspace, script, max_output_mb=1).failure
    assert (failure and failure.cause) == cause


def test_a_subject_writes_beside_itself_and_each_question_starts_from_the_pinned_files(cli, sandbox):
    write("suite/agent.sh", "test ! -e seen && echo > seen && echo 'echo edited' > new && mv new agent.sh && echo ok")
    folder = dataset({"command": ["sh", "agent.sh"], "paths": ["agent.sh"], "concurrency": 2}, cases=5)
    before = contents(folder)
    answer = cli("run", folder)
    assert (*exit_status_cause(answer), answer.data["counts"]["passed"]) == (0, "succeeded", None, 5)
    assert contents(folder) == before
