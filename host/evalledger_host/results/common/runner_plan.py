"""Writes and reads a runner's own count of the rows that a whole run gives.

The count is stored as the last result file, so `verify` reads it too.
"""

from pathlib import Path

from pydantic import ValidationError

from evalledger_host.files import HashedFile, read_input
from evalledger_host.results.common.native import malformed
from evalledger_schemas.rows import RunnerPlan

_OPENING = b'{"evalledgerPlan":'


def write_runner_plan(path: Path, planned: int | None) -> Path:
    """Writes the count, or that it is unknown, and returns the path."""
    plan = RunnerPlan(evalledger_plan=1, planned=planned, lost=0)
    path.write_text(plan.model_dump_json(), encoding="utf-8")
    return path


def read_runner_plan(file: HashedFile) -> RunnerPlan | None:
    """Returns the plan in a file, or None if it is any other kind of file."""
    if not file.starts_with(_OPENING):
        return None
    try:
        return RunnerPlan.model_validate_json(read_input(file.path, 1 << 10))
    except ValidationError:
        raise malformed(file.name, "not a plan that this evalledger can read") from None
