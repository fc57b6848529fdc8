"""Runs the command line, in the test's process or in its own, and waits for other processes."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass

import psutil

from evalledger._cli.main import main

EVALLEDGER = [sys.executable, "-P", "-m", "evalledger"]


@dataclass
class CommandResult:
    """A finished command's exit code and output."""

    exit: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def data(self):
        assert "data" in self.json, self.out
        return self.json["data"]

    @property
    def error(self):
        assert "error" in self.json, self.out
        return self.json["error"]

    @property
    def codes(self):
        return [reason["code"] for reason in self.data["gate"]["reasons"]]


class Cli:
    """Runs commands in this process. Calling it adds `--json`, and `text` does not."""

    def __init__(self, capsys):
        self._capsys = capsys

    def text(self, *arguments):
        self._capsys.readouterr()
        exit_code = main(list(map(str, arguments)))
        return CommandResult(exit_code, *self._capsys.readouterr())

    def __call__(self, *arguments):
        return self.text(*arguments, "--json")


def start(*arguments, prefix=(), **variables):
    """Starts a command, with `--json`, in its own process."""
    return subprocess.Popen(
        [*prefix, *EVALLEDGER, *map(str, arguments), "--json"],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    out, err = process.communicate(timeout=240)
    return CommandResult(process.returncode, out, err)


def eventually(condition, seconds=240):
    """Polls until the condition gives a true value, and returns it. Use it only to wait for another process."""
    deadline = time.monotonic() + seconds
    while True:
        result = condition()
        if result:
            return result
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def processes_naming(text):
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if any(str(text) in word for word in process.info["cmdline"] or [])]
