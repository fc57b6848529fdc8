"""Measures the speed targets, each as a ratio within this one run: `make bench`. Exits 1 if one is missed.

`make bench ONLY=mlflow` runs one.
"""

import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks import (
    comparison,
    console,
    evidence,
    gateway,
    grading,
    imports,
    log_growth,
    mlflow_comparison,
    readers,
    server,
    server_audit,
    short_commands,
    slices,
    storage,
    verify_and_audit,
)
from benchmarks.measurement import EVALLEDGER, measure, report
from evalledger._home import Home
from evalledger_host.runners import RUNNERS
from evalledger_host.runners.installer import Installer
from evalledger_host.workflows.resolution import resolve_workflow

REPOSITORY = Path(__file__).parents[2]
EXAMPLE = REPOSITORY / "examples" / "support-router"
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


def help_imports(scratch: Path) -> bool:
    """Checks that `--help` imports no database or web library."""
    script = "import sys; from evalledger._cli.main import main; main(['--help']); print(*sys.modules)"
    loaded = measure([sys.executable, "-P", "-c", script], {}, scratch).output.splitlines()[-1].split()
    heavy = sorted(set(loaded) & set(HEAVY))
    return report("database and web libraries under --help", len(heavy), 0, " ".join(heavy))


BENCHMARKS: tuple[Callable[[Path], bool], ...] = (
    help_imports,
    short_commands.short_commands,
    short_commands.verdict_filter,
    run_overhead,
    imports.import_rate,
    imports.import_scaling,
    storage.small_answers_size,
    storage.large_answers_size,
    readers.reader_scaling,
    mlflow_comparison.mlflow,
    server.summary_time,
    console.run_page_time,
    verify_and_audit.verify_rate,
    verify_and_audit.audit_rate,
    server_audit.server_audit,
    log_growth.million_events,
    server.delays,
    gateway.gateway_overhead,
    grading.grading_rate,
    evidence.evidence_time,
    comparison.compare_scaling,
    slices.slice_overhead,
)


def chosen_benchmarks(names: Sequence[str]) -> list[Callable[[Path], bool]]:
    """Returns the benchmarks with these names, or all of them if none is given. Exits if a name is unknown."""
    known = [benchmark.__name__ for benchmark in BENCHMARKS]
    if unknown := [name for name in names if name not in known]:
        raise SystemExit(f"there is no benchmark named {', '.join(unknown)}; choose from {', '.join(known)}")
    return [benchmark for benchmark in BENCHMARKS if not names or benchmark.__name__ in names]


if __name__ == "__main__":
    os.environ.pop("EVALLEDGER_DATABASE_URL", None)
    with tempfile.TemporaryDirectory() as temporary:
        met = [benchmark(Path(temporary)) for benchmark in chosen_benchmarks(sys.argv[1:])]
    raise SystemExit(0 if all(met) else 1)
