"""A command that is killed, or whose disk is full, leaves a ledger that still works."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import EVALLEDGER, eventually, finish, processes_naming, start
from tests.support.crashes import is_killed_at
from tests.support.paths import DEEPEVAL, MIXED, unshare, write
from tests.support.suites import promptfoo_lines

pytestmark = pytest.mark.slow


def test_a_kill_around_any_commit_loses_nothing_and_the_next_command_works(cli, sql, home):
    acknowledged = cli("import", DEEPEVAL).data
    for step in range(1, 100):
        arguments = ["import", str(MIXED), "--expect-cases", str(10 + step)]
        if not is_killed_at(step, arguments):
            break
        eventually(
            lambda: (
                not sql(
                    "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND database = "
                    "(SELECT oid FROM pg_database WHERE datname = current_database())"
                ).fetchone()
            )
        )
        again = cli(*arguments, "--out", f"bundle-{step}")
        assert (again.exit, again.data["counts"]["passed"], cli("verify", f"bundle-{step}").exit) == (1, 7, 0)
    assert 12 < step < 99
    runs = cli("runs", "--limit", 1000).data["runs"]
    assert {run["status"] for run in runs} == {"succeeded", "abandoned"}
    assert sum(run["sealed"] for run in runs) == 1 + step
    assert cli("show", acknowledged["runId"]).data["counts"] == acknowledged["counts"]
    cli("rebuild")
    assert (cli("runs", "--limit", 1000).data["runs"], list(home.work.iterdir())) == (runs, [])


@pytest.mark.parametrize("moment", ["keeper.lock", "data.new/PG_VERSION", "data/postmaster.pid"])
def test_a_kill_while_the_database_first_starts_leaves_a_home_that_works(embedded, home, moment):
    process = start("import", MIXED)
    eventually(lambda: (home.postgres / moment).exists() or process.poll() is not None)
    process.kill()
    assert finish(process).exit == -9
    assert embedded("import", MIXED).data["counts"]["passed"] == 7
    eventually(lambda: not processes_naming(home.postgres))


FULL_DISK = """
set -u
mount -t tmpfs -o size=150m tmpfs disk
e() { "$@" --json; echo $?; }
e "$@" import "$FIRST"
head -c 200M /dev/zero > disk/ballast
truncate -s "-$ROOM" disk/ballast
e "$@" import many.jsonl --expect-cases 1500
rm disk/ballast
e "$@" import many.jsonl --expect-cases 1500 --out bundle
e "$@" verify bundle
e "$@" runs
"""


@pytest.mark.parametrize("room", ["0", "3M", "7M"])
def test_a_full_disk_is_named_and_leaves_the_ledger_whole(room, monkeypatch):
    """With room for nothing, for the file but not its content, and for those but not the events."""
    promptfoo_lines(1_500)
    Path("disk").mkdir()
    for name, value in {"EVALLEDGER_HOME": "disk/home", "FIRST": str(MIXED), "ROOM": room}.items():
        monkeypatch.setenv(name, value)
    command = [*unshare("--map-root-user", "--mount"), "sh", write("script", FULL_DISK), *EVALLEDGER]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    first, full, _, _, listed = map(json.loads, lines[0::2])
    assert lines[1::2] == ["1", "6", "0", "0", "0"], lines
    assert (full["error"]["code"], "no space left" in full["error"]["message"]) == ("disk_full", True)
    assert listed["data"]["runs"][-1]["counts"] == first["data"]["counts"]
