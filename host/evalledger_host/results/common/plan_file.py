"""Tells the file with a run's plan from the files with its rows, for a framework that writes them apart."""

from collections.abc import Sequence

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import FindReader, Reader
from evalledger_schemas.errors import BadInputError


def find_plan_file(files: Sequence[HashedFile], find_reader: FindReader, plan_reader: Reader) -> HashedFile | None:
    """Returns the file whose layout has `plan_reader`, if there is one. Raises if there are several."""
    found = [file for file in files if find_reader(file) is plan_reader]
    if len(found) > 1:
        raise BadInputError(
            "mixed_results", f"{found[0].name} and {found[1].name} each describe a run; import each run by itself"
        )
    return found[0] if found else None


def of_another_run(where: str, other: str) -> BadInputError:
    """Returns the error for rows that would stand in for those of the run that `other` belongs to."""
    return BadInputError("mixed_results", f"{where} is not from the same run as {other}; import each run by itself")
