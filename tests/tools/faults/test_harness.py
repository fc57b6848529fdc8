"""Tests the fault harness as a whole, its schedule and its relay."""

import os
import re
import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path

import psutil
import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from faults.injection import KINDS, ROUND_FAULTS, kinds_for, schedule
from faults.namespaces import OPTIONS
from faults.relay import Relay, committed_a_write, stored_over_http
from tests.support.cli import eventually
from tests.support.paths import REPOSITORY, program, unshare

LAUNCH = "import sys, faults.namespaces as n; sys.exit(n.run_isolated(sys.argv[1:]))"


@pytest.fixture
def harness(tmp_path, sandbox):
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
    """With the bucket's seed it has every kind but one. The other seed's first fault is that one."""
    program("weed")
    folder_seed = next(seed for seed in count(2, 2) if schedule(seed, 1)[0][0].kind not in kinds_for(1))
    figures = Counter()
    sockets = shared_sockets()
    for faults, seed in [(len(kinds_for(1)), 1), (1, folder_seed)]:
        process = harness("-m", "faults", "--faults", faults, "--seed", seed)
        output = process.communicate(timeout=1_300)[0]
        assert process.returncode == 0, output
        for name, figure in re.findall(r"(?m)^  (.+?) +([\d,]+)$", output):
            figures[name] += int(figure.replace(",", ""))
    assert [figures.pop(kind) for kind in KINDS] == [1] * len(KINDS)
    figures.pop("permits lost with a worker")
    assert min(figures.values()) > 0, figures
    assert (still_running(), list(Path("scratch").iterdir())) == ([], [])
    assert shared_sockets() == sockets


def shared_sockets():
    """Returns the sockets that any SeaweedFS on the default ports would use, with the time when each was made."""
    return {path: path.stat().st_mtime_ns for path in Path("/tmp").glob("seaweedfs-*-grpc-18333.sock")}


@pytest.mark.slow
def test_a_database_that_forgets_is_a_violation_that_names_the_seed_and_keeps_the_logs(harness):
    process = harness("-c", LAUNCH, sys.executable, Path(__file__).with_name("stale_restore.py"), 1, 78)
    output = process.communicate(timeout=1_300)[0]
    assert (process.returncode, "VIOLATION" in output, "--seed 78" in output) == (1, True, True), output
    assert not re.search("Traceback|no progress|by itself", output), output
    assert re.search(r"restore an older copy +1\n", output), output
    assert (Path(output.split("The logs are in ")[1].strip(), "server-1.log").exists(), still_running()) == (True, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("guard", "violation"),
    [
        ("idempotency", "acknowledged events are there once: the runs are not those that were acknowledged"),
        ("sandbox", r"processes outlived \S*worker\S*: .*bwrap"),
    ],
)
def test_a_ledger_with_a_guard_taken_out_fails(harness, guard, violation):
    process = harness("-c", LAUNCH, sys.executable, Path(__file__).with_name("without_a_guard.py"), guard, 1, 2)
    output = process.communicate(timeout=1_300)[0]
    assert (process.returncode, bool(re.search(f"VIOLATION  {violation}", output))) == (1, True), output
    assert still_running() == []


@pytest.mark.slow
def test_nothing_outlives_a_harness_that_is_killed(harness):
    process = harness("-m", "faults", "--seed", 2)
    eventually(lambda: any(Path("scratch").glob("*/logs/server-1.log")))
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
    assert (times.keys(), max(times.values()) - min(times.values()) <= 1) == (set(kinds_for(5)), True)
    assert {*kinds_for(5), *kinds_for(6)} == KINDS.keys()
    assert schedule(5, ROUND_FAULTS + 3) == [rounds[0], rounds[1][:3]]


def test_a_relay_keeps_back_only_the_answer_to_a_change_and_then_cuts_it_off():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        closing(Relay([listener.getsockname()[1]], stored_over_http)) as relay,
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


def test_a_relay_gives_connections_to_its_targets_in_turn_and_passes_over_one_that_is_down():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = [listener.getsockname()[1] for listener in (first, second)]
        with closing(Relay(ports, stored_over_http)) as relay:

            def reaches(listener):
                listener.settimeout(60)
                with socket.create_connection(("127.0.0.1", relay.port), 60) as client, listener.accept()[0] as server:
                    client.sendall(b"hello")
                    return server.recv(100) == b"hello"

            assert (reaches(first), reaches(second)) == (True, True)
            first.close()
            assert (reaches(second), reaches(second)) == (True, True)


def test_a_relay_cuts_the_database_off_after_a_write_has_committed(sql, database_url):
    sql("CREATE TABLE kept (number integer)")
    address = f"{conninfo_to_dict(database_url)['host']}/.s.PGSQL.5432"
    with closing(Relay([address], committed_a_write)) as relay, ThreadPoolExecutor() as pool:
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
