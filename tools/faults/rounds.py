"""The harness itself, inside its namespaces: rounds of faults under traffic, the checks after each, and the report."""

import os
import signal
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

from evalledger import LedgerError
from faults.checks import Checks
from faults.kinds import KINDS, Fault, schedule
from faults.namespaces import move_in
from faults.notes import ViolationError
from faults.rig import Rig
from faults.traffic import Traffic

# Each wait of ours has a shorter bound. This one also covers a request that the ledger never answers.
_ROUND_SECONDS = 600


def _overrun(*_: object) -> None:
    raise ViolationError(f"no progress: the round took over {_ROUND_SECONDS} s")


class Rounds:
    def __init__(self, rig: Rig, seed: int) -> None:
        rig.open()
        self._rig, self._traffic, self._struck = rig, Traffic(rig, seed), Counter[str]()
        auditor = rig.folder / "auditor"
        self._checks = Checks(rig.admin, rig.url, rig.token, rig.postgres.url, auditor, rig.notes, rig.tool.calls)

    def _strike(self, fault: Fault) -> None:
        """Once the last fault has been got over far enough for a host to be given a receipt."""
        rig, before = self._rig, len(self._rig.notes.receipts)
        rig.until(lambda: len(rig.notes.receipts) > before, "an event to be acknowledged")
        with (rig.folder / "logs" / "faults.log").open("a") as log:
            print(time.strftime("%FT%TZ", time.gmtime()), fault, file=log)
        KINDS[fault.kind](rig, fault)
        self._struck[fault.kind] += 1

    def play(self, faults: list[Fault]) -> list[str]:
        """Gives the violations."""
        with self._traffic.flowing():
            for fault in faults:
                self._strike(fault)
            self._rig.wait_for(*self._rig.parts)
        return self._checks.violations()

    @property
    def standing(self) -> str:
        events, calls = len(self._rig.notes.receipts), self._rig.tool.calls.total()
        return f"{self._struck.total()} faults, {events:,} events acknowledged, {calls:,} paid calls"

    def report(self) -> None:
        notes, outcomes = self._rig.notes, sum(self._checks.outcomes.values(), Counter[str]())
        checkpoints = {one.size for seen in list(notes.checkpoints.values()) for one in seen}
        figures = {kind: self._struck[kind] for kind in KINDS} | {
            "events acknowledged to hosts": len(notes.receipts),
            "runs that hosts sealed": len(notes.recorded),
            "runs that workers graded": len(self._checks.outcomes),
            "paid calls, by the tool's count": self._rig.tool.calls.total(),
            "answers scored": outcomes["scored"],
            "permits lost with a worker": outcomes["outcome_unknown"],
            "different checkpoints seen": len(checkpoints),
            "views read": notes.views,
            "requests refused for a full disk": notes.refusals.total(),
        }
        print("", *(f"  {name:<34}{figure:>7,}" for name, figure in figures.items()), "", sep="\n")


def run(faults: int, seed: int, folder: Path) -> int:
    start, rounds, violations = time.monotonic(), None, []
    print(f"{faults} faults, seed {seed}", flush=True)
    signal.signal(signal.SIGALRM, _overrun)
    try:
        signal.alarm(_ROUND_SECONDS)
        rounds = Rounds(Rig(folder, faults), seed)
        for number, planned in enumerate(schedule(seed, faults), 1):
            signal.alarm(_ROUND_SECONDS)
            if violations := rounds.play(planned):
                break
            print(f"Round {number} held at {time.monotonic() - start:.0f} s: {rounds.standing}", flush=True)
    except (ViolationError, LedgerError) as error:
        violations = [str(error)]
    except Exception:
        violations = [traceback.format_exc()]
    signal.alarm(0)
    if rounds:
        rounds.report()
    for violation in violations:
        print(f"VIOLATION  {violation}")
    if violations:
        print(f"Failed with --faults {faults} --seed {seed}. The logs are in {folder / 'logs'}")
    else:
        print(f"All five checks held after every round, in {time.monotonic() - start:.0f} s, with seed {seed}")
    return int(bool(violations))


def main() -> None:
    move_in()
    status = run(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
    sys.stdout.flush()
    os._exit(status)  # Without waiting for threads that a violation left blocked. The namespace's end kills the parts.


if __name__ == "__main__":
    main()
