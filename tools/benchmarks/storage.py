"""Measures how many files a bundle has, and how much disk it and the ledger take for what they hold."""

import json
import random
from pathlib import Path

from benchmarks.imports import TEMPLATE, check_counts, write_promptfoo
from benchmarks.measurement import EVALLEDGER, measure, report
from evalledger._home import Home
from evalledger_schemas.bundle import ANSWERS_FILE, EVENTS_FILE

_MAX_FILES = 100
_MAX_DISK_RATIO = 1.3
_BLOCK_BYTES = 512


def _disk_bytes(folder: Path) -> int:
    """Returns the space that a folder takes, as `du` counts it."""
    return sum(path.stat().st_blocks for path in (folder, *folder.rglob("*"))) * _BLOCK_BYTES


def _report_disk(name: str, folder: Path, content_bytes: int) -> bool:
    taken = _disk_bytes(folder)
    return report(name, taken / content_bytes, _MAX_DISK_RATIO, f"{taken / 1e6:.1f} MB / {content_bytes / 1e6:.1f} MB")


def _imported(file: Path, rows: int) -> tuple[Path, Path]:
    """Imports a file into a new home, and returns the home's content folder and the run's verified bundle."""
    home = file.with_suffix(".home")
    bundle = file.with_suffix(".bundle")
    variables = {"EVALLEDGER_HOME": str(home)}
    measure([*EVALLEDGER, "import", file, "--out", bundle], variables, file.parent, exit_code=1)
    verified = measure([*EVALLEDGER, "verify", bundle, "--json"], variables, file.parent)
    check_counts(verified, rows)
    if "omitted or erased" in verified.output:
        raise SystemExit(f"the bundle lacks content: {verified.output}")
    return Home(home=home).content, bundle


def small_answers_size(scratch: Path, rows: int = 30_000) -> bool:
    """Measures the bundle of many small answers. Its content is its events, its answers and its native result."""
    file = scratch / "small-answers.json"
    write_promptfoo(file, rows)
    _, bundle = _imported(file, rows)
    files = sum(path.is_file() for path in bundle.rglob("*"))
    content_bytes = sum(path.stat().st_size for path in (file, bundle / EVENTS_FILE, bundle / ANSWERS_FILE))
    has_few_files = report(f"files in a bundle of {rows:,} rows", files, _MAX_FILES, "")
    return _report_disk("its size on disk / its content", bundle, content_bytes) and has_few_files


def large_answers_size(scratch: Path, rows: int = 200, output_bytes: int = 200_000) -> bool:
    """Measures a run whose outputs are long and all differ, against the size of those outputs alone."""
    document = json.loads(TEMPLATE.read_bytes())
    results, tests = document["results"]["results"], document["config"]["tests"]
    document["config"]["tests"] = [tests[row % 10] | {"description": f"case {row}"} for row in range(rows)]
    document["results"]["results"] = [
        results[row % 10]
        | {"id": f"row-{row}", "testIdx": row, "testCase": test}
        | {"response": {"output": random.Random(row).randbytes(output_bytes // 2).hex()}}
        for row, test in enumerate(document["config"]["tests"])
    ]
    file = scratch / "large-answers.json"
    file.write_text(json.dumps(document), encoding="utf-8")
    content, bundle = _imported(file, rows)
    in_ledger = _report_disk("the ledger's content on disk / long outputs", content, rows * output_bytes)
    return _report_disk("their bundle on disk / long outputs", bundle, rows * output_bytes) and in_ledger
