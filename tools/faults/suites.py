"""A simulated user who has suites run in the sandbox, and the means to find and check those runs."""

import json
import re
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

import psutil

from evalledger import Client, RunView
from faults.clients import wait_until_closed
from faults.observations import Observations, Suite, ViolationError
from faults.retries import with_retries

# The subject repeats its question. It also leaves a process behind, which only the end of its sandbox stops.
_SUBJECT = ["sh", "-c", 'read -r question; sleep 3600 >/dev/null & sleep 0.4; echo "$question"']
_CASES = 3
_MAX_ATTEMPTS = 3
_STOP_SECONDS = 1


def have_a_suite_run(client: Client, observations: Observations, random: Random, folder: Path) -> None:
    """Asks for a managed run of a new suite, and waits for it.

    Half of the suites fail at their last case alone, so that every part of such a run looks like a pass.
    """
    name = secrets.token_hex(8)
    suite = Suite(name, [f"{name} {index}" for index in range(_CASES)], should_pass=random.random() < 0.5)
    cases = [{"id": f"c{index}", "input": one, "expected": one} for index, one in enumerate(suite.outputs)]
    if not suite.should_pass:
        cases[-1]["expected"] = "something else"
    workflow = {
        "name": "faults",
        "runner": {"framework": "dataset", "entry": "cases.jsonl", "scorer": "equals"},
        "subject": {"name": "echo", "command": [*_SUBJECT, name], "concurrency": 1},
    }
    (folder / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    (folder / "evalledger.yaml").write_text(json.dumps(workflow))
    run = with_retries(observations, partial(client.submit, folder, idempotency_key=name)).run_id
    observations.suites[run] = suite
    wait_until_closed(client, observations, run)


def check_verdict(view: RunView, suite: Suite, observations: Observations) -> None:
    """Raises unless a run has the verdict that its suite earned. One that was cut short may have any but a pass."""
    verdict = view.gate.verdict
    was_killed = (suite.name, view.attempts) in observations.killed_attempts
    ran_out_of_attempts = (view.cause, view.attempts) == ("host_lost", _MAX_ATTEMPTS)
    if not view.sealed:
        raise ViolationError(f"run {view.run_id} was never sealed: it is {view.status} ({view.cause})")
    if was_killed or ran_out_of_attempts:
        if verdict == "pass":
            raise ViolationError(f"run {view.run_id} is a pass, though its last attempt was cut short")
        return
    earned = "pass" if suite.should_pass else "fail"
    if (verdict, view.isolation) != (earned, "sandbox"):
        found = f"{verdict} ({view.status}, {view.cause}), with the isolation {view.isolation}"
        raise ViolationError(f"run {view.run_id} earned a {earned} in the sandbox, and is {found}")


@dataclass(frozen=True)
class PausedAttempt:
    """An attempt whose subject is stopped before it has answered, so that it cannot end before a fault strikes."""

    suite: str
    number: int
    subject: psutil.Process
    runner: psutil.Process


def _has_stopped(process: psutil.Process) -> bool:
    """Stops a process, and returns whether that caught it before its end."""
    process.suspend()
    deadline = time.monotonic() + _STOP_SECONDS
    while process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE) and time.monotonic() < deadline:
        time.sleep(0.002)
    if process.status() == psutil.STATUS_STOPPED:
        return True
    process.resume()
    return False


def pause_an_attempt(descendants: list[psutil.Process]) -> PausedAttempt | None:
    """Looks among a worker's descendants for a subject that is answering, and stops it."""
    with suppress(psutil.NoSuchProcess):
        # Under a worker come bubblewrap, the sandbox's init, and then the sandbox's command.
        inits = {one.pid: one for one in descendants if one.name() == "bwrap"}
        commands = [one for one in descendants if one.ppid() in inits and one.pid not in inits]
        subjects = [one for one in commands if one.cmdline()[:-1] == _SUBJECT]
        runners = [one for one in commands if one.name().startswith("python")]
        if len(subjects) == len(runners) == 1:
            (subject,), (runner,) = subjects, runners
            suite = subject.cmdline()[-1:]
            folder = re.search(r"/attempt-(\d+)/", " ".join(inits[subject.ppid()].cmdline()))
            if suite and folder and _has_stopped(subject):
                return PausedAttempt(suite[0], int(folder[1]), subject, runner)
    return None


def orphans() -> list[str]:
    """Returns the names of the live processes that have lost their parent. Call it in the harness's namespaces."""
    harness = [psutil.Process(), *psutil.Process().parents()]
    adopted = [one for one in psutil.Process(1).children() if one not in harness]
    names = []
    for process in adopted:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            names += [one.name() for one in family if one.status() != psutil.STATUS_ZOMBIE]
    return names
