"""The embedded PostgreSQL starts for its first user, is shared, and stops after its last."""

import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from evalledger_ingestion.embedded import watchdog
from evalledger_ingestion.embedded.server import embedded_postgres
from tests.support.cli import eventually, finish, processes_naming, start
from tests.support.paths import DEEPEVAL, MIXED, program, unshare, write

HOLD = """
import pathlib, sys
from evalledger_ingestion.embedded.server import embedded_postgres
with embedded_postgres(pathlib.Path(sys.argv[1])):
    print("up", flush=True)
    sys.stdin.read()
"""


def holder(folder):
    process = subprocess.Popen([sys.executable, "-c", HOLD, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"up\n"
    return process


def test_it_listens_only_on_a_private_socket_with_fsync_on_and_stops_with_its_user(tmp_path, monkeypatch):
    folder = tmp_path / ("a long name, with 'quotes' and spaces " * 4)
    with embedded_postgres(folder) as url:
        with monkeypatch.context() as patched:
            for name, value in {
                "PGPORT": "1",
                "PGUSER": "x",
                "PGHOSTADDR": "127.0.0.1",
                "PGSSLMODE": "require",
            }.items():
                patched.setenv(name, value)
            connection = psycopg.connect(url)
        with connection:
            settings = "SELECT current_setting('listen_addresses'), current_setting('fsync')"
            assert connection.execute(settings).fetchone() == ("", "on")
            assert connection.info.server_version // 10_000 == 18
        sockets = Path(conninfo_to_dict(url)["host"])
        assert stat.S_IMODE(sockets.stat().st_mode) == 0o700
    assert not sockets.exists()
    assert processes_naming(folder / "data") == []
    eventually(lambda: not processes_naming(folder))


@pytest.mark.slow
def test_commands_started_together_share_one_new_server(embedded, home):
    started = [start("import", file, "--expect-cases", 10) for file in (MIXED, DEEPEVAL, MIXED)]
    answers = list(map(finish, started))
    assert [answer.exit for answer in answers] == [1, 1, 1], answers
    assert answers[0].data["runId"] == answers[2].data["runId"]
    assert len(embedded("runs").data["runs"]) == 2
    assert stat.S_IMODE(home.home.stat().st_mode) == 0o700


@pytest.mark.slow
def test_the_server_outlives_its_first_user_and_not_its_last_however_they_end(home):
    with holder(home.postgres) as first, holder(home.postgres) as second:
        server = watchdog.server_status(home.postgres)[0]
        first.kill()
        first.wait()
        with embedded_postgres(home.postgres):
            assert watchdog.server_status(home.postgres)[0] == server
        assert processes_naming(home.postgres / "data")
        second.kill()
    eventually(lambda: not processes_naming(home.postgres))


@pytest.mark.slow
def test_killing_the_server_its_keeper_and_its_user_loses_nothing(embedded, home):
    with holder(home.postgres) as user:
        run = embedded("import", MIXED).data["runId"]
        for process in [*psutil.Process(user.pid).children(recursive=True), user]:
            process.send_signal(signal.SIGKILL)
    assert embedded("show", run).data["counts"]["passed"] == 7
    eventually(lambda: not processes_naming(home.postgres))


@pytest.mark.parametrize("user", [65534, 54321], ids=["with a name", "without one"])
@pytest.mark.slow
def test_it_starts_for_a_user_who_is_not_root(user):
    prefix = unshare(f"--map-user={user}", f"--map-group={user}")
    assert finish(start("import", MIXED, prefix=prefix)).data["counts"]["passed"] == 7


@pytest.mark.slow
def test_it_starts_for_root_with_or_without_user_namespaces(embedded, home, tmp_path, monkeypatch):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    program("setpriv")
    write("bin/unshare", "#!/bin/sh\nexit 1\n").chmod(0o755)
    with monkeypatch.context() as patched:
        patched.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
        run = embedded("import", MIXED).data["runId"]
        assert (home.postgres / "data").stat().st_uid == 65534
    assert embedded("show", run).exit == 0
    assert {(path.stat().st_uid, stat.S_IMODE(path.stat().st_mode)) for path in (home.home, home.postgres)} == {
        (0, 0o700)
    }
