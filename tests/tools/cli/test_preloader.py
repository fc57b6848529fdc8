"""Short commands run in a fork of the preloader as they would by themselves, and the preloader ends by itself."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import evalledger
import evalledger_api
from evalledger_host.scratch import lock_folder
from tests.support.cli import EVALLEDGER, eventually, finish, processes_naming, start
from tests.support.paths import MIXED, unshare, write

pytestmark = pytest.mark.slow

SECRET = "not for the preloader"
WITH_ANOTHER_LIMIT = ["sh", "-c", 'ulimit -n 77; exec "$@"', "sh"]
# Prints the exit code and whether the caller loaded the command line, which it need not if the preloader runs it.
CALLER = """
import sys
from evalledger._cli.main import main
print(main(), "typer" in sys.modules)
"""


def preloaders(home):
    return [one for one in processes_naming(home.home) if "evalledger._cli.preloader.server" in one.info["cmdline"]]


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def address():
    """Returns the address that a command would connect to, without its first byte, which is zero."""
    program = "from evalledger._cli.preloader import identity; print(identity.address()[1:], end='')"
    return subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True, check=True).stdout


def has_loaded(name):
    with socket.socket(socket.AF_UNIX) as connection:
        return connection.connect_ex(f"\0{name}") == 0 and connection.recv(32)


def is_preloaded(*options):
    done = subprocess.run(
        [sys.executable, "-P", *options, "-c", CALLER, "runs"], capture_output=True, text=True, check=True
    )
    return {"0 False": True, "0 True": False}[done.stdout.splitlines()[-1]]


def new_preloader(home):
    """Runs a command that starts a preloader, and returns that process once it has loaded, however long that takes."""
    name = address()
    assert not is_preloaded()
    [process] = eventually(lambda: preloaders(home), 60)
    eventually(lambda: has_loaded(name), 60)
    return process


@pytest.fixture(autouse=True)
def _preloading(_own_home, home, monkeypatch):
    monkeypatch.setenv("EVALLEDGER_PRELOAD_SECONDS", "120")
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    yield
    left = preloaders(home)
    shutil.rmtree(home.home, ignore_errors=True)
    eventually(lambda: all(map(has_ended, left)), 60)


def test_a_command_answers_as_it_would_by_itself_and_leaves_a_home_that_can_be_copied(embedded, home, monkeypatch):
    embedded("import", MIXED, "--out", "elsewhere/bundle")
    preloader = new_preloader(home)
    assert is_preloaded()
    monkeypatch.chdir("elsewhere")
    commands = [["runs"], ["show"], ["show", "./bundle"], ["check", "latest", "--gate", "none"], ["show", "\udcff é"]]
    for arguments in commands:
        assert finish(start(*arguments)) == embedded(*arguments)
    text = subprocess.run([*EVALLEDGER, "show"], capture_output=True, text=True)
    assert text.stdout == embedded.text("show").out
    assert finish(start("runs", EVALLEDGER_TEAM="another")).data["runs"] == []
    assert len(finish(start("runs")).data["runs"]) == 1
    with Path("/dev/full").open("w") as full:
        assert subprocess.run([*EVALLEDGER, "runs"], stdout=full, stderr=subprocess.PIPE).returncode == 6
    through_a_pipe = ["bash", "-c", '"$@" --key <(cat "$0")', home.public_host_key, *EVALLEDGER, "show", "./bundle"]
    assert subprocess.run(through_a_pipe, capture_output=True).returncode == 0

    assert subprocess.run(["env", "=nameless", *EVALLEDGER, "runs"], capture_output=True).returncode == 0
    debugging = os.environ | {"EVALLEDGER_DEBUG": "1"}
    both = subprocess.run(
        [*EVALLEDGER, "show", "ffff", "--json"], env=debugging, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert both.stdout.startswith(b"Traceback")

    assert processes_naming(home.postgres / "data") == []
    assert not (home.postgres / "data" / "postmaster.pid").exists()
    assert (preloader.cwd(), SECRET in preloader.environ().values()) == ("/", False)
    held = [str(path.readlink()).partition(":")[0] for path in Path(f"/proc/{preloader.pid}/fd").iterdir()]
    assert sorted(held) == ["/dev/null"] * 3 + ["socket"]


def test_a_command_ends_with_its_caller_and_its_caller_with_it(home):
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # Later callers must not inherit this.
    try:
        preloader = new_preloader(home)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    (home.home / "running" / home.team).mkdir(parents=True)

    def waiting_command():
        eventually(lambda: not preloader.children() and not processes_naming(home.postgres))
        caller = start("runs")
        eventually(lambda: processes_naming(home.postgres / "data"))
        return caller, preloader.children()[0]

    with lock_folder(home.home / "running" / home.team):  # Each command waits for this as it starts.
        caller, fork = waiting_command()
        caller.terminate()
        answer = finish(caller)
        assert (answer.exit, "nothing that was recorded is lost" in answer.error["message"]) == (6, True)

        caller, fork = waiting_command()
        fork.kill()
        answer = finish(caller)
        assert (answer.exit, "was killed" in answer.error["message"]) == (6, True)

        caller, fork = waiting_command()
        caller.kill()
        assert finish(caller).exit == -signal.SIGKILL
        eventually(lambda: has_ended(fork) and not processes_naming(home.postgres), 60)
    assert is_preloaded()


def test_changed_code_is_never_served_by_the_old(home, tmp_path, monkeypatch):
    installed = tmp_path / "installed" / "evalledger"
    shutil.copytree(Path(evalledger.__file__).parent, installed)
    monkeypatch.setenv("PYTHONPATH", str(installed.parent))
    preloader = new_preloader(home)
    assert is_preloaded()
    source = installed / "_cli" / "commands" / "run_list.py"
    (tmp_path / "linked").hardlink_to(source)  # As uv does when it makes another environment.
    assert is_preloaded()
    write(source, source.read_text().replace("No runs yet", "Nothing here so far"))
    assert subprocess.run([*EVALLEDGER, "runs"], capture_output=True).stdout.startswith(b"Nothing here so far")
    eventually(lambda: has_ended(preloader), 60)


def test_a_caller_that_would_import_other_code_is_not_served(home, tmp_path, monkeypatch):
    changed = tmp_path / "checkout" / "evalledger_api"
    shutil.copytree(Path(evalledger_api.__file__).parent, changed)
    source = changed / "operations" / "ledger.py"
    write(source, source.read_text() + "\nLedger.teams = None\n")
    monkeypatch.setenv("PYTHONPATH", ".")
    new_preloader(home)
    assert is_preloaded()
    assert not is_preloaded("-E")
    monkeypatch.chdir(changed.parent)
    assert finish(start("runs")).error["code"] == "internal_error"


def test_a_process_with_other_restrictions_is_not_greeted(home):
    new_preloader(home)
    program = """
import socket, sys
with socket.socket(socket.AF_UNIX) as connection:
    connection.connect("\\0" + sys.argv[1])
    print(bool(connection.recv(32)))
"""

    def is_greeted(*prefix):
        command = [*prefix, sys.executable, "-c", program, address()]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout == "True\n"

    assert is_greeted()
    assert not is_greeted(*unshare("--map-user=54321", "--map-group=54321"))
    assert not is_greeted(*WITH_ANOTHER_LIMIT)


def test_a_caller_sends_nothing_to_a_listener_with_other_restrictions():
    program = """
import socket, sys
with socket.socket(socket.AF_UNIX) as listener:
    listener.bind("\\0" + sys.argv[1])
    listener.listen()
    print("listening", flush=True)
    connection, _ = listener.accept()
try:
    connection.sendall(b"99999999")
    print(connection.recv(1))
except ConnectionError:
    print(b"")
"""
    command = [*WITH_ANOTHER_LIMIT, sys.executable, "-c", program, address()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as listener:
        listener.stdout.readline()
        assert finish(start("runs")).data["runs"] == []
        assert listener.stdout.read() == "b''\n"


def test_it_ends_when_idle(home, monkeypatch):
    monkeypatch.setenv("EVALLEDGER_PRELOAD_SECONDS", "1")
    preloader = new_preloader(home)
    eventually(lambda: has_ended(preloader), 60)
    assert home.home.exists()


@pytest.mark.parametrize(
    ("variables", "exit_code"),
    [
        ({"EVALLEDGER_PRELOAD_SECONDS": "0"}, 0),
        ({"EVALLEDGER_PRELOAD_SECONDS": "", "CI": "true"}, 0),
        ({"EVALLEDGER_PRELOAD_SECONDS": "soon"}, 2),
    ],
)
def test_none_is_left_in_ci_or_when_it_is_turned_off(home, variables, exit_code):
    assert (finish(start("runs", **variables)).exit, preloaders(home)) == (exit_code, [])
