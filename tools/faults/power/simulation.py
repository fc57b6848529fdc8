"""Records a scenario's work once, and then cuts the power after each of its writes and checks what is left."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Literal

from faults.power.disk import Disk, Tree, write_tree
from faults.power.replay import Replay
from faults.power.scenario import Acknowledged, Folders, Scenario
from faults.power.trace import Call, SimulationError, read_calls, record

Syncs = Literal["files", "folders"]


@dataclass(frozen=True)
class Recording:
    """The calls that a scenario's work made, and the file to which it wrote its acknowledgements."""

    folders: Folders
    calls: Sequence[Call]
    output: Path


@dataclass
class Result:
    """How many moments the power was cut at, how many different folders that left, and the first bad one."""

    cuts: int = 0
    states: int = 0
    violation: str | None = None
    acknowledged: Acknowledged = field(default_factory=dict)


def work_command(name: str) -> list[str]:
    """Returns the command that does a scenario's work. It takes the watched and the shared folder."""
    return [sys.executable, "-m", "faults.power.scenarios", name]


def record_work(command: Sequence[str], scenario: Scenario, folder: Path, shared: Path) -> Recording:
    """Records the command in a new folder, and raises unless replaying the calls gives the real result."""
    folder = folder.resolve()
    folders = Folders(folder / "watched", shared.resolve())
    folders.watched.mkdir(parents=True)
    if scenario.prepare:
        scenario.prepare(folders)
    trace = folder / "trace"
    output = folder / "acknowledged"
    with output.open("wb") as file:
        record([*command, folders.watched, folders.shared], trace, file)
    replay = Replay(folders.watched)
    calls = list(read_calls(trace))
    trace.unlink()
    for call in calls:
        replay.apply(call)
    replay.check_against_folder()
    if not replay.steps or not output.stat().st_size:
        raise SimulationError("the work wrote nothing or acknowledged nothing, so there is nothing to check")
    return Recording(folders, calls, output)


def _moments(recording: Recording, without: Syncs | None) -> Iterator[tuple[str, Disk, Acknowledged, bool]]:
    """Yields the disk after each call that changed it or was an acknowledgement, and says if it was the latter."""
    replay = Replay(recording.folders.watched)
    acknowledged: dict[str, str] = {}
    for number, call in enumerate(recording.calls, 1):
        moment = f"call {number:,} ({call.name})"
        if call.name == "write" and call.descriptor(0) == ("1", recording.output):
            name, value = json.loads(call.data(1))
            acknowledged = acknowledged | {name: value}
            yield moment, replay.disk, acknowledged, True
        elif without is None or replay.synced_by(call) not in (without, "all"):
            steps = replay.steps
            replay.apply(call)
            if replay.steps > steps:
                yield moment, replay.disk, acknowledged, False


def _check(scenario: Scenario, recording: Recording, tree: Tree, acknowledged: Acknowledged) -> Exception | None:
    """Makes a real folder of what a cut left, and returns what the scenario's check of it raises."""
    # The embedded database's watchdog can still be making its lock files while the folder is removed.
    with TemporaryDirectory(dir=recording.output.parent, ignore_cleanup_errors=True) as scratch:
        left = Path(scratch, "left")
        write_tree(tree, left)
        try:
            scenario.check(left, acknowledged, recording.folders)
        except Exception as error:  # A reader that crashes on what a cut left is a violation too.
            return error
    return None


def cut_power(
    scenario: Scenario, recording: Recording, seed: int = 1, sample: int = 2, without: Syncs | None = None
) -> Result:
    """Checks what a cut after each write could leave, and stops at the first violation.

    A large scenario is cut at each acknowledgement, and at a `sample` of earlier moments. `without` takes the syncs
    of files or of folders out of the recording, to show that the checks can fail.
    """
    random = Random(seed)
    chosen = None
    if scenario.is_large:
        # Not past the last acknowledgement, when PostgreSQL stops. After its checkpoint it counts on more than POSIX
        # promises: that syncing a new table's file keeps the file's name too.
        moments = enumerate(_moments(recording, without))
        count = max(index for index, (*_, is_acknowledgement) in moments if is_acknowledgement)
        chosen = set(random.sample(range(count), min(sample, count)))
    result = Result()
    seen = set()
    for index, (moment, disk, acknowledged, is_acknowledgement) in enumerate(_moments(recording, without)):
        if chosen is not None and index not in chosen and not is_acknowledgement:
            continue
        result.cuts += 1
        result.acknowledged = acknowledged
        for kept, tree in disk.outcomes(random, is_thorough=not scenario.is_large):
            state = hash((frozenset(tree.items()), frozenset(acknowledged.items())))
            if state in seen:
                continue
            seen.add(state)
            result.states += 1
            if error := _check(scenario, recording, tree, acknowledged):
                result.violation = f"cut after {moment}, keeping {kept} of what was not synced: {error!r}"
                return result
    return result
