"""Benchmarks the commands that only read, and the search for runs by their verdict."""

import json
import shutil
import statistics
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.ledger_load import BufferingClient, running_server, signed_run
from benchmarks.measurement import EVALLEDGER, measure, median_seconds, report

_FIXTURES = Path(__file__).parents[2] / "tests" / "fixtures"
_PAGE = 50


def short_commands(scratch: Path, rounds: int = 15) -> bool:
    """Times whole commands on the embedded ledger, one after another. Each starts and stops PostgreSQL.

    The first round is reported apart, since it has to start the preloader.
    """
    home = scratch / "short-commands"
    variables = {"EVALLEDGER_HOME": str(home), "EVALLEDGER_PRELOAD_SECONDS": "60"}
    try:
        imported = measure([*EVALLEDGER, "import", _FIXTURES / "promptfoo-mixed.json", "--json"], variables, scratch, 1)
        run = json.loads(imported.output)["data"]["runId"]
        # Each command's arguments, its exit code, and words that it must print.
        commands = {
            "runs": (["runs"], 0, "7/10"),
            "show": (["show", run], 0, run),
            "check": (["check", run, "--gate", "default"], 1, run[:12]),
            "--help": (["--help"], 0, "Exit codes"),
        }
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(rounds + 1):
            for name, (arguments, exit_code, words) in commands.items():
                result = measure([*EVALLEDGER, *arguments], variables, scratch, exit_code)
                if words not in result.output:
                    raise SystemExit(f"wrong output of {name}:\n{result.output}")
                times[name].append(result.seconds)
    finally:
        shutil.rmtree(home, ignore_errors=True)  # Which ends the preloader.
    for_help = statistics.median(times.pop("--help")[1:])
    met = []
    for name, (first, *later) in times.items():
        seconds = statistics.median(later)
        detail = f"{seconds:.2f} s / {for_help:.2f} s; in the first round: {first:.2f} s"
        met.append(report(f"{name} / --help", seconds / for_help, 2, detail))
    return all(met)


def verdict_filter(scratch: Path, runs: int = 2_000) -> bool:
    """Times a page of runs by HTTP, for a verdict that none of them has and for one that all have."""
    with running_server(scratch / "verdict-filter") as (client, server):
        with closing(BufferingClient(server["internalUrl"])) as host:
            for _ in range(runs):
                signed_run(host, 1, 1)
                host.send(host.lines)
                host.lines.clear()
        pages = [partial(client.runs.page, verdict=verdict, limit=_PAGE) for verdict in ("fail", "pass")]
        if (found := [len(page().items) for page in pages]) != [0, min(runs, _PAGE)]:
            raise SystemExit(f"wrong numbers of runs: {found}")
        none, some = median_seconds(pages, 100)
    detail = f"{none * 1e3:.1f} ms / {some * 1e3:.1f} ms"
    return report("a verdict that no run has / that all have", none / some, 1, detail)
