"""The count of cases that a running suite reports."""

import io
import os

import pytest

from evalledger._cli.terminal import tell
from evalledger_host.sandbox.progress import PROGRESS_FILE, CaseProgress, is_worth_logging
from tests.support.paths import write
from tests.support.suites import shell


def append(folder, text):
    with (folder / PROGRESS_FILE).open("ab") as file:
        file.write(text)


def told_of(folder):
    told = []
    progress = CaseProgress(folder, told.append)
    progress.update(1)
    progress.finish(2)
    return told


def test_a_log_gets_a_few_lines_however_many_cases_there_are(tmp_path):
    told = []
    progress = CaseProgress(tmp_path, told.append)
    append(tmp_path, b"planned 30\nplanned 10\n")
    for second in range(1, 41):
        append(tmp_path, b"done\n")
        progress.update(second)
    progress.finish(40)
    assert told[11] == "12 of 40 cases after 12 s"
    quarters = [f"{done} of 40 cases after {done} s" for done in (10, 20, 30)]
    assert list(filter(is_worth_logging, told)) == [*quarters, "40 of 40 cases in 40 s"]


def test_a_suite_that_reports_nothing_is_said_to_be_running_every_half_minute(tmp_path):
    told = []
    progress = CaseProgress(tmp_path, told.append)
    for second in range(70):
        progress.update(second)
    progress.finish(70)
    assert told == ["Still running after 30 s", "Still running after 60 s"]


def test_a_line_is_counted_once_it_is_whole(tmp_path):
    told = []
    progress = CaseProgress(tmp_path, told.append)
    for piece in (b"planned 1", b"2\r\ndo", b"ne\n"):
        append(tmp_path, piece)
        progress.update(1)
    assert told == ["0 of 12 cases after 1 s", "1 of 12 cases after 1 s"]


@pytest.mark.parametrize("noise", [b"planned -3", b"planned " + b"9" * 5000, b"\x1b[2J\xff", b"planned 0"])
def test_other_lines_are_ignored_and_a_total_is_never_below_the_count(tmp_path, noise):
    append(tmp_path, b"planned 1\n" + noise + b"\ndone\ndone\n")
    assert told_of(tmp_path)[-1] == "2 cases in 2 s"


@pytest.mark.parametrize(
    "make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(write("other", "done\n").resolve())]
)
def test_only_a_plain_file_is_read(tmp_path, make):
    make(tmp_path / PROGRESS_FILE)
    assert told_of(tmp_path) == []


def test_a_huge_file_is_read_only_a_little_at_a_time(tmp_path):
    append(tmp_path, b"done\n")
    os.truncate(tmp_path / PROGRESS_FILE, 1 << 32)
    assert told_of(tmp_path) == ["1 case after 1 s"]


def test_on_a_terminal_each_count_replaces_the_last(tmp_path, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    progress = CaseProgress(tmp_path, tell)
    for line in (b"planned 2\n", b"done\n"):
        append(tmp_path, line)
        progress.update(1)
    progress.finish(2)
    assert terminal.getvalue().split("\r\x1b[K") == [
        "0 of 2 cases after 1 s",
        "1 of 2 cases after 1 s",
        "1 of 2 cases in 2 s\n",
    ]


def test_run_counts_a_datasets_cases(embedded, sandbox):
    answer = embedded("run", shell("", cases=3), "--bundle-only")
    assert ("3 of 3 cases in " in answer.err, "\r" in answer.err) == (True, False)
