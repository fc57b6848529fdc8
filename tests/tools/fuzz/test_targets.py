"""Runs every fuzz target briefly from a fixed seed, and checks that the fuzzer reports crashes and hangs."""

import subprocess
import sys
from itertools import islice

import pytest

from fuzz import runner as runner_module
from fuzz.mutation import mutate_bytes
from fuzz.runner import TargetRunner
from fuzz.target import Target
from fuzz.targets import TARGETS

INPUTS = {"bundle": 25, "forged-bundle": 15, "envelope": 500, "checkpoint": 500, "tar": 300, "pointer": 300}


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_accepts_its_seeds_and_finds_nothing_in_their_mutations(name, tmp_path):
    runner, seeds = TargetRunner(TARGETS[name], tmp_path), TARGETS[name].seeds()
    assert all(map(runner.run_input, seeds[:: 1 + len(seeds) // 8])), runner.findings
    list(islice(runner.run_unguided(seed=1), INPUTS.get(name, 50)))
    assert not runner.findings, [finding.trace for finding in runner.findings.values()]
    assert 0 < runner.accepted < runner.inputs


@pytest.fixture
def runner(tmp_path):
    """A runner whose target crashes on any input that is not ASCII."""
    return TargetRunner(
        Target(lambda: [b"plain text"], mutate_bytes, lambda data, _: bool(data.decode("ascii"))), tmp_path
    )


def test_a_crash_is_kept_once_with_its_smallest_input(runner):
    given = list(islice(runner.run_unguided(seed=1), 300))
    ((name, finding),) = runner.findings.items()
    assert name.startswith("UnicodeDecodeError-test_targets-")
    assert finding.data == min((data for data in given if not data.isascii()), key=len)


def test_a_seed_gives_the_same_inputs(runner):
    given = list(islice(runner.run_unguided(seed=1), 300))
    assert list(islice(runner.run_unguided(seed=1), 300)) == given


def test_a_hang_is_a_finding(tmp_path, monkeypatch):
    def for_ever(data, _):
        while data:
            pass

    monkeypatch.setattr(runner_module, "HANG_SECONDS", 0.05)
    runner = TargetRunner(Target(list, mutate_bytes, for_ever), tmp_path)
    runner.run_input(b"x")
    assert [name.partition("-")[0] for name in runner.findings] == ["Hang"]


@pytest.mark.slow
def test_the_command_runs_a_target_and_counts_its_inputs():
    done = subprocess.run([sys.executable, "-m", "fuzz", "0.2", "tar", "--unguided"], capture_output=True, text=True)
    name, inputs, *rest = done.stdout.splitlines()[-1].split()
    assert (done.returncode, name, inputs != "0", rest[-2:]) == (0, "tar", True, ["0", "findings"]), done
