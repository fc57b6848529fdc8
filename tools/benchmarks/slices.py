"""Benchmarks what `where` and `each` add to the time of a decision over 100,000 rows."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from benchmarks.measurement import EVALLEDGER, measure, median_seconds, report
from evalledger_kernel.events.envelope import read_admitted
from evalledger_kernel.gate.inputs import GateInput
from evalledger_kernel.gate.run_data import RunData
from evalledger_kernel.gate.verdict import decide
from evalledger_schemas.bundle import EVENTS_FILE
from evalledger_schemas.policy import Policy

ROWS = 100_000
CATEGORIES = ["safety", *(f"topic {number}" for number in range(19))]
SAFETY = {"category": "safety"}
WHOLE_RULES: list[dict[str, object]] = [
    {"mustPass": {"cases": ["case 0"]}},
    {"passRate": {"min": "0.8"}},
    {"passRate": {"min": "0.5"}},
]
SLICED_RULES: list[dict[str, object]] = [
    {"mustPass": {"where": SAFETY}},
    {"passRate": {"min": "0.8", "whereNot": SAFETY}},
    {"passRate": {"min": "0.5", "each": "category"}},
]


def _signed_lines(scratch: Path) -> list[bytes]:
    """Imports a run in which only the cases of the last category fail, and returns its events."""
    file, bundle = scratch / "tagged.jsonl", scratch / "tagged"
    with file.open("w", encoding="utf-8") as answers:
        for number in range(ROWS):
            category = CATEGORIES[number % len(CATEGORIES)]
            output = "no" if category == CATEGORIES[-1] else "ok"
            case = {"id": f"case {number}", "input": "?", "expected": "ok", "output": output}
            answers.write(json.dumps(case | {"metadata": {"category": category}}) + "\n")
    options: list[str | Path] = ["--scorer", "equals", "--expect-cases", str(ROWS), "--bundle-only", "--out", bundle]
    measure([*EVALLEDGER, "import", file, *options], {"EVALLEDGER_HOME": str(scratch / "slices")}, scratch, 1)
    return (bundle / EVENTS_FILE).read_bytes().splitlines()


def _decide(lines: list[bytes], rules: Sequence[Mapping[str, object]], expected: list[str]) -> None:
    """Decides from the stored events, as a host does for `evalledger gate`."""
    policy = Policy.model_validate({"rules": rules})
    data = RunData(policy, is_graded=False, keeps=False)
    for line in lines:
        data.follow(read_admitted(line))
    codes = [reason.code for reason in decide(policy, GateInput(data)).reasons]
    if codes != expected:
        raise SystemExit(f"wrong reasons for {rules}: {codes}")


def slice_overhead(scratch: Path) -> bool:
    """Times a decision under three sliced rules against one under three that read the whole run."""
    lines = _signed_lines(scratch)
    calls = [partial(_decide, lines, WHOLE_RULES, []), partial(_decide, lines, SLICED_RULES, ["pass_rate_below_min"])]
    whole, sliced = median_seconds(calls, rounds=5)
    return report(
        "decision with slices / without, 100,000 rows", sliced / whole, 1.2, f"{sliced:.2f} s / {whole:.2f} s"
    )
