"""Measures how the time and memory of each result reader grow with the number of rows.

As a program, it reads a folder of files as `import` does, and prints how many rows passed and how long that took.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measurement import measure, report
from benchmarks.result_files import WRITERS
from evalledger_host.results.run_results import read_results
from evalledger_host.runs.imports import import_settings, prepare_import

_TOOLS = Path(__file__).parents[1]
_PASS_MARKS = {"Ragas": "0.8"}


def _read(folder: Path, pass_at: str) -> None:
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        prepared = prepare_import(
            sorted(folder.iterdir()), import_settings(None, None, None, pass_at or None), Path(scratch)
        )
        with read_results(prepared.files, prepared.workflow.version.suite) as results:
            passed = sum(row.outcome == "passed" for row, _ in results.rows)
    print(passed, time.perf_counter() - start)


def _measure_reader(name: str, rows: int, folder: Path) -> tuple[float, float]:
    """Returns the seconds that reading takes, without Python's start, and the peak memory in MB."""
    folder.mkdir()
    WRITERS[name](folder, rows)
    done = measure([sys.executable, "-m", __name__, folder, _PASS_MARKS.get(name, "")], {}, _TOOLS)
    shutil.rmtree(folder)
    passed, seconds = done.output.split()
    if int(passed) != rows:
        raise SystemExit(f"{name}: {passed} of {rows} rows passed")
    return float(seconds), done.peak_megabytes


def reader_scaling(scratch: Path) -> bool:
    """Reads 10,000 and 100,000 rows of each format."""
    met = []
    for name in WRITERS:
        small, _ = _measure_reader(name, 10_000, scratch / "results")
        large, megabytes = _measure_reader(name, 100_000, scratch / "results")
        met.append(report(f"{name}: 100,000 rows / 10,000", large / small, 12, f"{large:.1f} s / {small:.2f} s"))
        met.append(report(f"{name}: peak memory, MB", megabytes, 300, ""))
    return all(met)


if __name__ == "__main__":
    _read(Path(sys.argv[1]), sys.argv[2])
