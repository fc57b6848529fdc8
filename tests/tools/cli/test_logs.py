"""`logs`, which prints what a run's framework printed."""

import io
import subprocess
import tracemalloc
from contextlib import redirect_stdout

import pytest

from evalledger._cli.main import main
from tests.support.cli import EVALLEDGER
from tests.support.paths import MIXED, write
from tests.support.suites import shell, workflow


def printing(script, **environment):
    """Writes a suite that runs a shell script, and then passes its one case."""
    write("suite/run.sh", f'{script}\nprintf "id,passed\\na,true\\n" > "$EVALLEDGER_RESULTS"\n')
    return workflow({"framework": "command", "command": ["sh", "run.sh"]}, expect_cases=1, **environment)


def test_it_prints_the_whole_output_of_a_failed_run_until_that_is_erased(either, sandbox):
    run = either("run", printing("seq 100; echo broke >&2; exit 1")).data["runId"]
    whole = "".join(f"{number}\n" for number in range(1, 101)) + "broke\n"
    printed = either.text("logs", run[:8])
    assert (printed.exit, printed.out) == (0, whole)
    assert either("logs", "--attempt", 1).json == {
        "ok": True,
        "command": "logs",
        "data": {"runId": run, "attempt": 1, "text": whole},
    }
    assert either("logs", "--attempt", 2).error["code"] == "attempt_not_found"
    either("erase", run, "--yes")
    assert "erased" in either("logs").error["message"]


def test_the_output_cannot_move_the_cursor_or_command_a_ci_system(cli, sandbox):
    write("suite/said", b"\x1b[31mred\x1b[0m\ttab\r\n\x1b[2J\x1b]0;title\x07\xff\r\xc2\x9b\n  ::error::x\n##[group]y\n")
    cli("run", printing("cat said"))
    assert cli.text("logs").out == "red\ttab\n\\x1b[2J\\x1b]0;title\\x07\ufffd\\r\\x9b\n|   ::error::x\n| ##[group]y\n"
    assert cli("logs").data["text"].startswith("\x1b[31mred\x1b[0m\ttab\r\n")


@pytest.mark.slow
def test_a_run_that_has_no_output_says_why(cli, sandbox):
    cli("import", MIXED)
    assert "was imported" in cli("logs").error["message"]
    assert cli("run", shell("", network=["ungranted.example"])).data["cause"] == "network_not_granted"
    assert "never started" in cli("logs").error["message"]
    cli("run", shell("", cases=1))
    silent = cli.text("logs")
    assert (silent.exit, silent.out, silent.err) == (0, "", "The framework printed nothing.\n")


def test_a_run_that_is_still_going_says_so(remote, team):
    stream = team.stream()
    assert team.ingest(stream.lines[:2]).status_code == 200
    assert "is still running" in remote("logs").error["message"]


class Meter(io.TextIOBase):
    """Counts what is written to it, and the most memory that was held meanwhile."""

    characters = most_held = 0

    def write(self, text):
        self.characters += len(text)
        self.most_held = max(self.most_held, tracemalloc.get_traced_memory()[0])


@pytest.mark.slow
def test_a_large_log_is_never_held_whole_and_its_reader_may_stop_early(cli, sandbox):
    cli("run", printing("yes 'a line of the framework' | head -n 500000"))
    cli("logs")  # Loads the command's modules.
    for options in ([], ["--json"]):
        tracemalloc.start()
        with redirect_stdout(Meter()) as printed:
            assert main(["logs", *options]) == 0
        tracemalloc.stop()
        assert printed.characters >= 12_000_000
        assert printed.most_held < 6_000_000
    with subprocess.Popen([*EVALLEDGER, "logs"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
