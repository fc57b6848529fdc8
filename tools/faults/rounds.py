"""The harness's main loop, inside its namespaces: injects rounds of faults under traffic, checks each, and reports."""

import os
import signal
import sys
import time
import traceback
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from evalledger import LedgerError
from faults.checks import Checks
from faults.deployment import Deployment
from faults.injection import KINDS, Fault, kinds_for, schedule, uses_bucket
from faults.namespaces import set_up_namespaces
from faults.observations import ViolationError
from faults.traffic import Traffic

# Each wait of ours has a shorter bound. This one also covers a request that the ledger never answers.
_ROUND_SECONDS = 1_200


def _overrun(*_: object) -> None:
    raise ViolationError(f"no progress: the round took over {_ROUND_SECONDS} s")


class Rounds:
    """Runs rounds of faults on one deployment, and counts what happened."""

    def __init__(self, deployment: Deployment, seed: int) -> None:
        deployment.open()
        self._deployment = deployment
        self._traffic = Traffic(deployment, seed)
        self._injected = Counter(dict.fromkeys(kinds_for(seed), 0))
        auditor = deployment.folder / "auditor"
        self._checks = Checks(
            deployment.admin,
            deployment.servers[1].url,
            deployment.token,
            deployment.database.url,
            auditor,
            deployment.observations,
            deployment.tool.calls,
        )

    def _note(self, what: object) -> None:
        with (self._deployment.folder / "logs" / "faults.log").open("a") as log:
            print(datetime.now(UTC).isoformat(timespec="milliseconds"), what, file=log)

    def _inject(self, fault: Fault) -> None:
        """Injects a fault, once the ledger has recovered from the last one enough to acknowledge an event."""
        deployment = self._deployment
        before = len(deployment.observations.receipts)
        deployment.until(lambda: len(deployment.observations.receipts) > before, "an event to be acknowledged")
        self._note(fault)
        KINDS[fault.kind](deployment, fault)
        self._note("struck")
        self._injected[fault.kind] += 1

    def run_round(self, faults: list[Fault]) -> list[str]:
        """Runs one round, and returns the violations that the checks find after it."""
        with self._traffic.running_traffic():
            for fault in faults:
                self._inject(fault)
            self._deployment.wait_for(*self._deployment.processes)
        self._note("checking")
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
        figures = dict(self._injected) | {
            "events acknowledged to hosts": len(observations.receipts),
            "runs that hosts sealed": len(observations.recorded),
            "runs that workers graded": len(self._checks.outcomes),
            "runs in the sandbox": len(observations.suites),
            "attempts killed in the sandbox": len(observations.killed_attempts),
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
    print(f"{faults} faults, seed {seed}, content in a {'bucket' if uses_bucket(seed) else 'folder'}", flush=True)
    signal.signal(signal.SIGALRM, _overrun)
    try:
        signal.alarm(_ROUND_SECONDS)
        rounds = Rounds(Deployment(folder, faults, uses_bucket(seed)), seed)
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
        print(f"Every check held after every round, in {time.monotonic() - start:.0f} s, with seed {seed}")
    return 1 if violations else 0


def main() -> None:
    set_up_namespaces()
    status = run(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
    sys.stdout.flush()
    os._exit(status)  # Without waiting for threads that a violation left blocked. The namespace's end kills the rest.


if __name__ == "__main__":
    main()
