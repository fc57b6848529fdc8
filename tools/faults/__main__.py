"""The command `python -m faults [--faults N] [--seed S]`. It exits 0, 1 for a violation, or 2 if it cannot run."""

import argparse
import secrets
import sys

from faults.namespaces import run_isolated

parser = argparse.ArgumentParser("python -m faults", description="Breaks a working ledger, and checks it.")
parser.add_argument("--faults", type=int, default=200, metavar="N", help="how many; 200 by default")
parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9), metavar="S", help="fixes the schedule")
asked = parser.parse_args()
if asked.faults < 1:
    parser.error("--faults must be at least 1")
sys.exit(run_isolated([sys.executable, "-m", "faults.rounds", str(asked.faults), str(asked.seed)]))
