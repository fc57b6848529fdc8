"""The command `python -m faults`. It exits 0, 1 for a violation, or 2 if it cannot run."""

import argparse
import secrets
import shutil
import sys

from faults.injection import uses_bucket
from faults.namespaces import run_isolated

parser = argparse.ArgumentParser("python -m faults", description="Breaks a working ledger, and checks it.")
parser.add_argument("--faults", type=int, default=250, metavar="N", help="how many in all; 250 by default")
parser.add_argument(
    "--seed",
    type=int,
    default=secrets.randbelow(10**9),
    metavar="S",
    help="fixes the schedule; an odd one keeps the content in a bucket, and an even one in a folder",
)
parser.add_argument(
    "--seeds", type=int, default=1, metavar="N", help="shares the faults among N new ledgers, with the seeds from S up"
)
asked = parser.parse_args()
if min(asked.faults, asked.seeds) < 1:
    parser.error("--faults and --seeds must be at least 1")
seeds = range(asked.seed, asked.seed + min(asked.seeds, asked.faults))
if not shutil.which("bwrap"):
    parser.error("this needs bubblewrap's program, bwrap")
if any(map(uses_bucket, seeds)) and not shutil.which("weed"):
    parser.error("an odd seed needs SeaweedFS's program, weed")

for index, seed in enumerate(seeds):
    share = len(range(index, asked.faults, len(seeds)))
    if status := run_isolated([sys.executable, "-m", "faults.rounds", str(share), str(seed)]):
        sys.exit(status)
if len(seeds) > 1:
    print(f"Every check held through {asked.faults:,} faults, with the seeds {seeds[0]} to {seeds[-1]}")
