"""The command `python -m faults.power [SCENARIO...]`. It exits 0, 1 for a violation, or 2 if it cannot tell."""

import argparse
import sys
import tempfile
from pathlib import Path

from faults.power.scenarios import SCENARIOS
from faults.power.simulation import cut_power, record_work, work_command
from faults.power.trace import SimulationError

parser = argparse.ArgumentParser("python -m faults.power", description="Cuts the power at each write, and checks.")
parser.add_argument("names", nargs="*", metavar="SCENARIO", help=f"any of {', '.join(SCENARIOS)}; all by default")
parser.add_argument("--seed", type=int, default=1, metavar="S", help="fixes what is chosen at random")
parser.add_argument("--sample", type=int, default=20, metavar="N", help="how often to cut a large scenario; 20")
parser.add_argument("--without", choices=["files", "folders"], help="take these syncs out, so that it must fail")
asked = parser.parse_args()
if unknown := set(asked.names) - set(SCENARIOS):
    parser.error(f"no such scenario: {', '.join(sorted(unknown))}")
if asked.sample < 0:
    parser.error("--sample must be at least 0")

exit_code = 0
with tempfile.TemporaryDirectory(prefix="evalledger-power-", ignore_cleanup_errors=True) as scratch:
    for name in dict.fromkeys(asked.names or SCENARIOS):
        try:
            recording = record_work(work_command(name), SCENARIOS[name], Path(scratch, name), Path(scratch, "shared"))
        except SimulationError as error:
            parser.exit(2, f"{name}: {error}\n")
        result = cut_power(SCENARIOS[name], recording, asked.seed, asked.sample, asked.without)
        print(f"{name}: {result.cuts:,} cuts, {result.states:,} states, {result.violation or 'no violation'}")
        if result.violation:
            exit_code = 1
sys.exit(exit_code)
