"""Runs the real command line for the scenarios that need a ledger."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from faults.power.scenario import require

_CASES = 3


def evalledger(home: Path, *words: str | Path) -> Any:
    """Runs a command on a home's embedded ledger, and returns its JSON. It raises unless the command exits 0."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("EVALLEDGER_")}
    variables |= {"EVALLEDGER_HOME": str(home), "EVALLEDGER_PRELOAD_SECONDS": "0"}  # So that no process outlives it.
    command = [sys.executable, "-m", "evalledger", *map(str, words), "--json"]
    ended = subprocess.run(command, env=variables, capture_output=True, text=True)
    require(ended.returncode == 0, f"`{words[0]}` exited {ended.returncode}: {ended.stdout}{ended.stderr}")
    return json.loads(ended.stdout)["data"]


def import_run(home: Path, folder: Path) -> str:
    """Writes a small JUnit result to `folder`, imports it as a run that passes, and returns the run's id."""
    cases = "".join(f'<testcase classname="power" name="case {number}"/>' for number in range(_CASES))
    folder.mkdir(exist_ok=True)
    path = folder / "result.xml"
    path.write_text(f'<testsuite name="power" tests="{_CASES}">{cases}</testsuite>', encoding="utf-8")
    return str(evalledger(home, "import", path, "--expect-cases", str(_CASES))["runId"])
