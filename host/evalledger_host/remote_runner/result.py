"""Writes and reads an attempt's result as one archive of its outcome, calls, log and result files, in that order."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import ValidationError

from evalledger_host.attempts.interface import AttemptResult
from evalledger_host.files import blocks_of, hash_file, read_input
from evalledger_host.results.run_results import MAX_FILE_BYTES
from evalledger_host.sandbox.failures import AttemptEnding, AttemptFailure
from evalledger_kernel.archive import ArchiveMember, read_archive, write_archive
from evalledger_kernel.workflow import MAX_RESULT_FILES
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import CallFinished
from evalledger_schemas.remote import AttemptOutcome, FailureReport

_OUTCOME, _CALLS, _LOG = "outcome.json", "calls.jsonl", "log"
_MAX_OUTCOME_BYTES = 16 << 20


def _stop_to_wire(stop: AttemptFailure | None) -> FailureReport | None:
    if stop is None:
        return None
    return FailureReport(
        status=stop.status, cause=stop.cause, explanation=stop.explanation.encode(errors="replace").decode()
    )


def _stop_from_wire(news: FailureReport | None) -> AttemptFailure | None:
    return AttemptFailure(news.status, news.cause, news.explanation) if news else None


def _members(performed: AttemptResult, calls: Iterable[CallFinished]) -> Iterator[ArchiveMember]:
    outcome = AttemptOutcome(
        seen=_stop_to_wire(performed.ending.failure),
        from_exit=_stop_to_wire(performed.exit_failure),
        exit_code=performed.ending.exit_code,
        duration_ms=performed.ending.duration_ms,
        installed=performed.installed,
    )
    yield ArchiveMember.of(_OUTCOME, outcome.model_dump_json().encode())
    yield ArchiveMember.of(_CALLS, "".join(f"{call.model_dump_json()}\n" for call in calls).encode())
    named = [(f"result-{number}", file) for number, file in enumerate(performed.files, 1)]
    if performed.log:
        named.insert(0, (_LOG, performed.log))
    for name, file in named:
        with file.path.open("rb") as source:
            yield ArchiveMember(name, file.size, blocks_of(source))


def write_result(path: Path, performed: AttemptResult, calls: Iterable[CallFinished]) -> None:
    with path.open("wb") as archive:
        archive.writelines(write_archive(_members(performed, calls)))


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
    performed = AttemptResult(
        AttemptEnding(_stop_from_wire(outcome.seen), outcome.exit_code, outcome.duration_ms),
        _stop_from_wire(outcome.from_exit),
        outcome.installed,
        hash_file(log, "the runner's log", log.stat().st_size) if log else None,
        [hash_file(file, f"result file {number}", MAX_FILE_BYTES) for number, file in enumerate(kept.values(), 1)],
    )
    return performed, calls
