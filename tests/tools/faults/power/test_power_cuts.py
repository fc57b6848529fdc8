"""Cuts the power at the writes of each kind of file that must last, and tests that the simulation can fail."""

import sys

import pytest

from faults.power.scenarios import SCENARIOS
from faults.power.simulation import cut_power, record_work, work_command
from faults.power.trace import SimulationError
from tests.support.paths import program

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    program("strace")
    return tmp_path_factory.mktemp("shared")


@pytest.mark.parametrize("name", SCENARIOS)
def test_nothing_acknowledged_is_lost_unless_the_syncs_are_taken_out(name, tmp_path, shared):
    scenario = SCENARIOS[name]
    recording = record_work(work_command(name), scenario, tmp_path / "power", shared)
    result = cut_power(scenario, recording, sample=1)
    assert result.violation is None
    assert result.acknowledged
    assert result.states > 2
    for syncs in ("files", "folders"):
        assert cut_power(scenario, recording, sample=0, without=syncs).violation, syncs


@pytest.mark.parametrize(
    ("name", "function", "finding"),
    [("content", "os.fsync", "half written"), ("keys", "durable.sync_name", "key is lost")],
)
def test_the_real_code_fails_with_a_sync_taken_out(name, function, finding, tmp_path, shared):
    script = (
        f"import os, runpy; from evalledger_schemas import durable; {function} = lambda _: None; "
        "runpy.run_module('faults.power.scenarios')"
    )
    recording = record_work([sys.executable, "-c", script, name], SCENARIOS[name], tmp_path / "power", shared)
    assert finding in cut_power(SCENARIOS[name], recording).violation


@pytest.mark.parametrize(
    ("statement", "refusal"),
    [
        ("os.mkfifo('pipe')", "no model of this mknod"),
        ("mmap.mmap(file, 4)", "no model of this mmap"),
        ("os.rename('file', '../outside')", "between the watched folder and"),
        # A read moves the position and is not recorded, so only the comparison at the end can tell.
        ("os.lseek(file, 0, 0); os.read(file, 2); os.write(file, b'!')", "differs from the real folder in file"),
        ("pass", "acknowledged nothing"),
        ("sys.exit('broken')", "the recorded work failed"),
    ],
)
def test_work_that_cannot_be_simulated_is_refused(statement, refusal, tmp_path, shared):
    script = (
        "import mmap, os, sys; os.chdir(sys.argv[1]); file = os.open('file', os.O_RDWR | os.O_CREAT); "
        f"os.write(file, b'data'); {statement}"
    )
    with pytest.raises(SimulationError, match=refusal):
        record_work([sys.executable, "-c", script], SCENARIOS["content"], tmp_path / "power", shared)
