"""The harness's main loop, inside its namespaces: injects rounds of faults under traffic, checks each, and reports."""

import os
import signal
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

from evalledger import LedgerError
from faults.checks import Checks
from faults.deployment import Deployment
from faults.injection import KINDS, Fault, schedule
from faults.namespaces import set_up_namespaces
from faults.observations import ViolationError
from faults.traffic import Traffic

# Each wait of ours has a shorter bound. This one also covers a request that the ledger never answers.
_ROUND_SECONDS = 600


def _overrun(*_: object) -> None:
    raise ViolationError(f"no progress: the round took over {_ROUND_SECONDS} s")


class Rounds:
    """Runs rounds of faults on one deployment, and counts what happened."""

    def __init__(self, deployment: Deployment, seed: int) -> None:
        deployment.open()
        self._deployment = deployment
        self._traffic = Traffic(deployment, seed)
        self._injected = Counter[str]()
        auditor = deployment.folder / "auditor"
        self._checks = Checks(
            deployment.admin,
            deployment.url,
            deployment.token,
            deployment.postgres.url,
            auditor,
            deployment.observations,
            deployment.tool.calls,
        )

    def _inject(self, fault: Fault) -> None:
        """Injects a fault, once the ledger has recovered from the last one enough to acknowledge an event."""
        deployment = self._deployment
        before = len(deployment.observations.receipts)
        deployment.until(lambda: len(deployment.observations.receipts) > before, "an event to be acknowledged")
        with (deployment.folder / "logs" / "faults.log").open("a") as log:
            print(time.strftime("%FT%TZ", time.gmtime()), fault, file=log)
        KINDS[fault.kind](deployment, fault)
        self._injected[fault.kind] += 1

    def run_round(self, faults: list[Fault]) -> list[str]:
        """Runs one round, and returns the violations that the checks find after it."""
        with self._traffic.running_traffic():
            for fault in faults:
                self._inject(fault)
            self._deployment.wait_for(*self._deployment.processes)
        return self._checks.violations()

    @property
    def progress(self) -> str:
        events = len(self._deployment.observations.receipts)
        calls = self._deployment.tool.calls.total()
        return f"{self._injected.total()} faults, {events:,} events acknowledged, {calls:,} paid calls"

    def report(self) -> None:
        observations = self._deployment.observations
        outcomes = sum(self._checks.outcomes.values(), Counter[str]())
        checkpoints = {one.size for seen in list(observations.checkpoints.values()) for one in seen}
        figures = {kind: self._injected[kind] for kind in KINDS} | {
            "events acknowledged to hosts": len(observations.receipts),
            "runs that hosts sealed": len(observations.recorded),
            "runs that workers graded": len(self._checks.outcomes),
            "paid calls, by the tool's count": self._deployment.tool.calls.total(),
            "answers scored": outcomes["scored"],
            "permits lost with a worker": outcomes["outcome_unknown"],
            "different checkpoints seen": len(checkpoints),
            "views read": observations.views,
            "requests refused for a full disk": observations.refusals.total(),
        }
        print("", *(f"  {name:<34}{figure:>7,}" for name, figure in figures.items()), "", sep="\n")


def run(faults: int, seed: int, folder: Path) -> int:
    """Runs every round, prints the report, and returns the exit code."""
    start = time.monotonic()
    rounds = None
    violations = []
    print(f"{faults} faults, seed {seed}", flush=True)
    signal.signal(signal.SIGALRM, _overrun)
    try:
        signal.alarm(_ROUND_SECONDS)
        rounds = Rounds(Deployment(folder, faults), seed)
        for number, planned in enumerate(schedule(seed, faults), 1):
            signal.alarm(_ROUND_SECONDS)
            violations = rounds.run_round(planned)
            if violations:
                break
            print(f"Round {number} held at {time.monotonic() - start:.0f} s: {rounds.progress}", flush=True)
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
    return 1 if violations else 0


def main() -> None:
    set_up_namespaces()
    status = run(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
    sys.stdout.flush()
    os._exit(status)  # Without waiting for threads that a violation left blocked. The namespace's end kills the rest.


if __name__ == "__main__":
    main()
