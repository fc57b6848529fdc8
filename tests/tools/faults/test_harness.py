"""Tests the fault harness as a whole, its schedule and its relay."""

import os
import re
import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from faults.injection import KINDS, ROUND_FAULTS, schedule
from faults.namespaces import OPTIONS
from faults.relay import Relay, committed_a_write, stored_over_http
from tests.support.cli import eventually
from tests.support.paths import REPOSITORY, program, unshare


@pytest.fixture
def harness(tmp_path):
    """A function that starts Python with those arguments, with its temporary files under `scratch`."""
    unshare(*OPTIONS)
    program("mount")
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    started = []

    def start(*arguments):
        command, variables = [sys.executable, *map(str, arguments)], os.environ | {"TMPDIR": str(scratch)}
        started.append(
            subprocess.Popen(command, cwd=REPOSITORY / "tools", env=variables, stdout=subprocess.PIPE, text=True)
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def still_running():
    """Returns the live processes that the harness started, known by the temporary folder that they inherit."""
    found, scratch = psutil.process_iter(["environ"]), str(Path("scratch").resolve())
    return [one for one in found if (one.info["environ"] or {}).get("TMPDIR", "").startswith(scratch)]


@pytest.mark.slow
def test_the_ledger_keeps_its_promises_through_each_kind_of_fault(harness):
    process = harness("-m", "faults", "--faults", len(KINDS), "--seed", 1)
    output = process.communicate(timeout=1_300)[0]
    assert process.returncode == 0, output
    figures = {name: int(figure.replace(",", "")) for name, figure in re.findall(r"(?m)^  (.+?) +([\d,]+)$", output)}
    assert [figures.pop(kind) for kind in KINDS] == [1] * len(KINDS)
    figures.pop("permits lost with a worker")
    assert min(figures.values()) > 0, output
    assert (still_running(), list(Path("scratch").iterdir())) == ([], [])


@pytest.mark.slow
def test_a_database_that_forgets_is_a_violation_that_names_the_seed_and_keeps_the_logs(harness):
    launch = "import sys, faults.namespaces as n; sys.exit(n.run_isolated(sys.argv[1:]))"
    process = harness("-c", launch, sys.executable, Path(__file__).with_name("stale_restore.py"), 1, 77)
    output = process.communicate(timeout=1_300)[0]
    assert (process.returncode, "VIOLATION" in output, "--seed 77" in output) == (1, True, True), output
    assert not re.search("Traceback|no progress|by itself", output), output
    assert re.search(r"restore an older copy +1\n", output), output
    assert (Path(output.split("The logs are in ")[1].strip(), "server.log").exists(), still_running()) == (True, [])


@pytest.mark.slow
def test_nothing_outlives_a_harness_that_is_killed(harness):
    process = harness("-m", "faults")
    eventually(lambda: any(Path("scratch").glob("*/logs/server.log")))
    started = psutil.Process(process.pid).children(recursive=True)
    assert still_running()
    process.kill()
    eventually(lambda: not any(is_alive(one) for one in started) and not still_running())
    assert str(Path("scratch").resolve()) not in Path("/proc/mounts").read_text()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_schedule_follows_from_the_seed_and_favours_no_kind():
    rounds = schedule(5, 200)
    assert (rounds == schedule(5, 200), rounds == schedule(6, 200), sum(map(len, rounds))) == (True, False, 200)
    times = Counter(fault.kind for faults in rounds for fault in faults)
    assert (times.keys(), max(times.values()) - min(times.values()) <= 1) == (KINDS.keys(), True)
    assert schedule(5, ROUND_FAULTS + 3) == [rounds[0], rounds[1][:3]]


def test_a_relay_keeps_back_only_the_answer_to_a_change_and_then_cuts_it_off():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        closing(Relay(listener.getsockname()[1], stored_over_http)) as relay,
        socket.create_connection(("127.0.0.1", relay.port), 60) as client,
        listener.accept()[0] as server,
    ):

        def exchange(request, answer):
            client.sendall(request)
            assert server.recv(100) == request
            server.sendall(answer)

        with relay.withholding() as held:
            for request, answer in [(b"GET /v1/events ", b"HTTP/1.1 200"), (b"POST /v1/events ", b"HTTP/1.1 503")]:
                exchange(request, answer)
                assert (client.recv(100), held.is_set()) == (answer, False)
            exchange(b"POST /v1/events ", b"HTTP/1.1 200")
            assert held.wait(60)
        assert client.recv(100) == b""


def test_a_relay_cuts_the_database_off_after_a_write_has_committed(sql, database_url):
    sql("CREATE TABLE kept (number integer)")
    address = f"{conninfo_to_dict(database_url)['host']}/.s.PGSQL.5432"
    with closing(Relay(address, committed_a_write)) as relay, ThreadPoolExecutor() as pool:
        connection = psycopg.connect(database_url, host="127.0.0.1", port=relay.port, gssencmode="disable")
        with closing(connection):
            with relay.withholding() as held:
                connection.execute("SELECT * FROM kept")
                connection.commit()
                connection.execute("INSERT INTO kept VALUES (1)")
                assert not held.is_set()
                committing = pool.submit(connection.commit)
                assert (held.wait(60), sql("SELECT * FROM kept").fetchall()) == (True, [(1,)])
            assert isinstance(committing.exception(60), psycopg.OperationalError)
