"""Benchmarks `import` of Promptfoo rows, and `verify` of their bundle, as whole commands."""

import json
import statistics
import uuid
from pathlib import Path
from typing import Any

from benchmarks.ledger_load import signature_rate
from benchmarks.measurement import EVALLEDGER, CommandResult, measure, report

TEMPLATE = Path(__file__).parents[2] / "tests" / "fixtures" / "promptfoo-mixed.json"

_ROUNDS = 3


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


def check_counts(done: CommandResult, rows: int) -> None:
    """Exits unless a command's JSON has the counts of a file from `write_promptfoo`."""
    counts = json.loads(done.output)["data"]["counts"]
    if (counts["planned"], counts["passed"], counts["failed"]) != (rows, rows * 7 // 10, rows * 3 // 10):
        raise SystemExit(f"wrong counts for {rows} rows: {counts}")


def _timed_import(file: Path, rows: int, home: Path) -> CommandResult:
    """Imports a file from `write_promptfoo` into a new home, whose database is made before the clock starts."""
    variables = {"EVALLEDGER_HOME": str(home)}
    measure([*EVALLEDGER, "runs"], variables, file.parent)
    done = measure([*EVALLEDGER, "import", file, "--json"], variables, file.parent, exit_code=1)
    check_counts(done, rows)
    return done


def _timed_verify(imported: CommandResult, rows: int, home: Path) -> CommandResult:
    """Exports an imported run, and times `verify` of its bundle."""
    variables = {"EVALLEDGER_HOME": str(home)}
    run = json.loads(imported.output)["data"]["runId"]
    measure([*EVALLEDGER, "export", run, "--out", run], variables, home.parent)
    done = measure([*EVALLEDGER, "verify", run, "--json"], variables, home.parent)
    check_counts(done, rows)
    if "against the native result, read again" not in done.output:
        raise SystemExit(f"the native result was not read again: {done.output}")
    return done


def import_rate(scratch: Path, rows: int = 30_000) -> bool:
    """Times `import` from the file to the verdict on the embedded ledger, and then `verify` of the run's bundle."""
    file = scratch / "import-rate.json"
    write_promptfoo(file, rows)
    rounds = []
    for number in range(_ROUNDS):
        home = scratch / f"import-rate-{number}"
        imported = _timed_import(file, rows, home)
        rounds.append((imported.seconds, signature_rate(), _timed_verify(imported, rows, home).seconds))
    importing, signatures, verifying = (statistics.median(figures) for figures in zip(*rounds, strict=True))
    rate = rows / importing
    rates = f"{rate:,.0f} / {signatures:,.0f} a second"
    is_quick = report("rows imported / signatures on one core", rate / signatures, 0.6, rates, at_least=True)
    times = f"{verifying:.1f} s / {importing:.1f} s"
    return report("verify of that bundle / its import", verifying / importing, 1, times) and is_quick


def import_scaling(scratch: Path) -> bool:
    """Measures how the time and memory of `import` grow with the number of rows."""
    measured = {}
    for rows in (10_000, 100_000):
        file = scratch / f"{rows}.json"
        write_promptfoo(file, rows)
        measured[rows] = _timed_import(file, rows, scratch / f"import-{rows}")
    small, large = measured[10_000], measured[100_000]
    times = f"{large.seconds:.1f} s / {small.seconds:.1f} s"
    scales = report("import of 100,000 rows / of 10,000", large.seconds / small.seconds, 12, times)
    peaks = f"10,000 rows: {small.peak_megabytes:.0f} MB"
    return report("peak memory of that import, MB", large.peak_megabytes, 300, peaks) and scales
