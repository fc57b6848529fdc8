"""Measures the speed targets, each as a ratio within this one run: `make bench`. Exits 1 if one is missed.

`make bench ONLY=mlflow` runs one.
"""

import json
import os
import shutil
import statistics
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Any

from benchmarks import (
    comparison,
    console,
    evidence,
    gateway,
    grading,
    log_growth,
    mlflow_comparison,
    readers,
    server,
    slices,
    verify_and_audit,
)
from benchmarks.measurement import EVALLEDGER, measure, report
from evalledger._home import Home
from evalledger_host.runners import RUNNERS
from evalledger_host.runners.installer import Installer
from evalledger_host.workflows.resolution import resolve_workflow

REPOSITORY = Path(__file__).parents[2]
EXAMPLE = REPOSITORY / "examples" / "support-router"
TEMPLATE = REPOSITORY / "tests" / "fixtures" / "promptfoo-mixed.json"
HEAVY = ("psycopg", "psycopg_pool", "eventsourcing", "sqlite3", "fastapi", "starlette", "uvicorn", "httpx2", "mcp")
PAIRS = 7


def run_overhead(scratch: Path) -> bool:
    """Times `run` against the same installed Inspect, started directly. Each `run` starts and stops PostgreSQL."""
    runner = resolve_workflow(EXAMPLE, None, []).pinned.version.suite.runner
    assert runner.entry
    runtime = RUNNERS["inspect"].install(runner, Installer(Home.from_environment().cache, print))
    bare: list[str | Path] = [runtime.folder / "bin" / "inspect", "eval", runner.entry, *runner.args]
    if shutil.which("unshare"):  # No network for the bare framework either.
        bare = ["unshare", "--user", "--map-current-user", "--net", *bare]
    plain = {
        "HOME": str(scratch),
        "INSPECT_LOG_DIR": str(scratch / "logs"),
        "INSPECT_DISPLAY": "plain",
        "INSPECT_EVAL_CTL_SERVER": "false",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    home = {"EVALLEDGER_HOME": str(scratch / "run")}
    pairs = [
        (measure([*EVALLEDGER, "run", EXAMPLE], home, scratch).seconds, measure(bare, plain, EXAMPLE).seconds)
        for _ in range(PAIRS + 1)
    ]
    ours, theirs = (statistics.median(times) for times in zip(*pairs[1:], strict=True))
    return report("warm run / bare Inspect", ours / theirs, 1.5, f"{ours:.2f} s / {theirs:.2f} s")


def write_promptfoo(path: Path, rows: int) -> None:
    """Writes a Promptfoo result of that many rows, by repeating a real result's ten as distinct cases."""
    document = json.loads(TEMPLATE.read_bytes())
    results, tests = document["results"]["results"], document["config"]["tests"]
    document["results"]["results"], document["config"]["tests"] = "ROWS", "ROWS"
    before, between, after = json.dumps(document).split('"ROWS"')

    def test(number: int) -> Any:
        return tests[number % 10] | {"description": f"case {number}"}

    def result(number: int) -> Any:
        return results[number % 10] | {"id": str(uuid.uuid4()), "testIdx": number, "testCase": test(number)}

    with path.open("w", encoding="utf-8") as file:
        for text, make in ((before, result), (between, test)):
            file.write(text)
            file.writelines(("," if number else "[") + json.dumps(make(number), indent=2) for number in range(rows))
            file.write("]")
        file.write(after)


def import_scaling(scratch: Path) -> bool:
    """Measures how the time and memory of `import` grow with the number of rows."""
    measured = {}
    for rows in (10_000, 100_000):
        file = scratch / f"{rows}.json"
        write_promptfoo(file, rows)
        home = {"EVALLEDGER_HOME": str(scratch / f"import-{rows}")}
        measure([*EVALLEDGER, "runs"], home, scratch)  # The first start's fixed cost would flatter the ratio.
        measured[rows] = measure([*EVALLEDGER, "import", file, "--json"], home, scratch, exit_code=1)
        counts = json.loads(measured[rows].output)["data"]["counts"]
        if (counts["planned"], counts["passed"], counts["failed"]) != (rows, rows * 7 // 10, rows * 3 // 10):
            raise SystemExit(f"wrong counts for {rows} rows: {counts}")
    small, large = measured[10_000], measured[100_000]
    times = f"{large.seconds:.1f} s / {small.seconds:.1f} s"
    scales = report("import of 100,000 rows / of 10,000", large.seconds / small.seconds, 12, times)
    peaks = f"10,000 rows: {small.peak_megabytes:.0f} MB"
    return report("peak memory of that import, MB", large.peak_megabytes, 300, peaks) and scales


def help_imports(scratch: Path) -> bool:
    """Checks that `--help` imports no database or web library."""
    script = "import sys; from evalledger._cli.main import main; main(['--help']); print(*sys.modules)"
    loaded = measure([sys.executable, "-P", "-c", script], {}, scratch).output.splitlines()[-1].split()
    heavy = sorted(set(loaded) & set(HEAVY))
    return report("database and web libraries under --help", len(heavy), 0, " ".join(heavy))


if __name__ == "__main__":
    os.environ.pop("EVALLEDGER_DATABASE_URL", None)
    with tempfile.TemporaryDirectory() as temporary:
        benchmarks = (
            help_imports,
            run_overhead,
            import_scaling,
            readers.reader_scaling,
            mlflow_comparison.mlflow,
            server.summary_time,
            console.run_page_time,
            verify_and_audit.verify_rate,
            verify_and_audit.audit_rate,
            log_growth.million_events,
            server.delays,
            gateway.gateway_overhead,
            grading.grading_rate,
            evidence.evidence_time,
            comparison.compare_scaling,
            slices.slice_overhead,
        )
        only = sys.argv[1:]
        met = [benchmark(Path(temporary)) for benchmark in benchmarks if not only or benchmark.__name__ in only]
    raise SystemExit(0 if all(met) else 1)
