"""What the benchmarks share."""

import sys

EVALLEDGER = [sys.executable, "-P", "-m", "evalledger"]


def report(name: str, value: float, limit: float, detail: str, at_least: bool = False) -> bool:
    met, bound = (value >= limit, "at least") if at_least else (value <= limit, "at most")
    print(f"{'ok    ' if met else 'MISSED'}  {name:<48}{value:>7.2f}  ({bound} {limit:g})  {detail}", flush=True)
    return met
