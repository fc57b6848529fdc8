"""Defines what a host and a remote runner exchange over HTTP.

The signed messages travel in a header, so that each is checked before any body is read. An attempt's result is one
archive of its outcome, calls, log and result files, in that order.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import ValidationError

from evalledger_host.attempts.interface import AttemptResult
from evalledger_host.files import blocks_of, hash_file, read_input
from evalledger_host.results.run_results import MAX_FILE_BYTES
from evalledger_host.sandbox.failures import AttemptEnding, AttemptFailure
from evalledger_kernel.archive import ArchiveMember, read_archive, write_archive
from evalledger_kernel.workflow import MAX_RESULT_FILES
from evalledger_schemas import durable
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import CallFinished
from evalledger_schemas.remote import AttemptOutcome, FailureReport

PATH = "/runner/v1/attempts"
MESSAGE_HEADER = "Evalledger-Message"
# A runner that hears nothing of an attempt for this long stops it, and a host that hears nothing gives up.
SILENCE_SECONDS = 60

_OUTCOME, _CALLS, _LOG = "outcome.json", "calls.jsonl", "log"
_MAX_OUTCOME_BYTES = 16 << 20


def _failure_to_wire(failure: AttemptFailure | None) -> FailureReport | None:
    if failure is None:
        return None
    explanation = failure.explanation.encode(errors="replace").decode()
    return FailureReport(status=failure.status, cause=failure.cause, explanation=explanation)


def _failure_from_wire(report: FailureReport | None) -> AttemptFailure | None:
    return AttemptFailure(report.status, report.cause, report.explanation) if report else None


def _members(result: AttemptResult, calls: Iterable[CallFinished]) -> Iterator[ArchiveMember]:
    outcome = AttemptOutcome(
        seen=_failure_to_wire(result.ending.failure),
        from_exit=_failure_to_wire(result.exit_failure),
        exit_code=result.ending.exit_code,
        duration_ms=result.ending.duration_ms,
        installed=result.installed,
    )
    yield ArchiveMember.of(_OUTCOME, outcome.model_dump_json().encode())
    yield ArchiveMember.of(_CALLS, "".join(f"{call.model_dump_json()}\n" for call in calls).encode())
    named = [(f"result-{number}", file) for number, file in enumerate(result.files, 1)]
    if result.log:
        named.insert(0, (_LOG, result.log))
    for name, file in named:
        with file.path.open("rb") as source:
            yield ArchiveMember(name, file.size, blocks_of(source))


def write_result(path: Path, result: AttemptResult, calls: Iterable[CallFinished]) -> str:
    """Writes an attempt's result durably as an archive, and returns the archive's digest."""
    durable.write_file(path, write_archive(_members(result, calls)))
    return hash_file(path, path.name, path.stat().st_size).digest


def read_result(path: Path, folder: Path, attempt: int) -> tuple[AttemptResult, list[CallFinished]]:
    """Unpacks a result's archive into a new folder, and returns the result and its calls.

    The names in the archive are only compared, never used as paths.
    """
    folder.mkdir()
    kept: dict[str, Path] = {}
    with path.open("rb") as archive:
        for number, member in enumerate(read_archive(archive.read)):
            if number > MAX_RESULT_FILES + 3:
                raise RefusedError("too_large", f"a run may have {MAX_RESULT_FILES:,} result files")
            with kept.setdefault(member.name, folder / str(number)).open("wb") as copy:
                copy.writelines(member.blocks)
    try:
        outcome = AttemptOutcome.model_validate_json(read_input(kept.pop(_OUTCOME), _MAX_OUTCOME_BYTES))
        with kept.pop(_CALLS).open("rb") as lines:
            calls = [CallFinished.model_validate_json(line) for line in lines]
    except (KeyError, ValidationError):
        raise RefusedError("malformed", "the result is not in a format that this version of evalledger knows") from None
    if any(call.attempt != attempt for call in calls):
        raise RefusedError("malformed", "the result has calls of another attempt")
    log = kept.pop(_LOG, None)
    result = AttemptResult(
        AttemptEnding(_failure_from_wire(outcome.seen), outcome.exit_code, outcome.duration_ms),
        _failure_from_wire(outcome.from_exit),
        outcome.installed,
        hash_file(log, "the runner's log", log.stat().st_size) if log else None,
        [hash_file(file, f"result file {number}", MAX_FILE_BYTES) for number, file in enumerate(kept.values(), 1)],
    )
    return result, calls
