"""A sandbox does not outlive its host."""

import signal
import subprocess
import sys

import pytest

from tests.support.cli import eventually, processes_naming

HOST_THAT_DIES = """
import os, signal, sys
from pathlib import Path
from evalledger_host.sandbox import bubblewrap
from evalledger_host.sandbox.process import Command, Workspace, spawn
from evalledger_host.sandbox.runtime import Runtime
from evalledger_schemas.workflow import Environment

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

def spawn_after_the_hosts_death(command, workspace, inherited):
    command.arguments[:0] = ["/bin/sh", "-c", 'sleep 0.2; exec "$@"', "sh"]
    die(spawn(command, workspace, inherited))

if sys.argv[2] == "before bubblewrap starts":
    bubblewrap.spawn = spawn_after_the_hosts_death
else:
    bubblewrap._set_hard_limits = die
workspace = Workspace(Path(sys.argv[1]))
command = Command(["/bin/sh", "-c", "echo > /out/started"], {})
with bubblewrap.find_bubblewrap().start(command, workspace, Runtime("", workspace.support, [], {}), Environment()):
    pass
"""


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before bubblewrap starts", "once the sandbox has its init"])
def test_a_host_that_is_killed_while_it_starts_a_sandbox_leaves_no_process_and_runs_nothing(sandbox, tmp_path, moment):
    folder = tmp_path / "work"
    assert subprocess.run([sys.executable, "-c", HOST_THAT_DIES, folder, moment]).returncode == -signal.SIGKILL
    eventually(lambda: not processes_naming(folder))
    assert list((folder / "writable/out").iterdir()) == []
