"""Finds what a framework printed in one attempt, among the artifacts that its run committed."""

from collections.abc import Callable, Iterable, Iterator

from pydantic import ValidationError

from evalledger_kernel.rows import MAX_EXPLANATION_BYTES
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.events import ArtifactCommitted
from evalledger_schemas.rows import Explanation
from evalledger_schemas.views import RunView

# Gives an artifact's bytes by its digest.
ReadArtifact = Callable[[str], Iterator[bytes]]


def _is_explanation(committed: ArtifactCommitted, read: ReadArtifact) -> bool:
    if committed.size > MAX_EXPLANATION_BYTES:
        return False
    try:
        Explanation.model_validate_json(b"".join(read(committed.digest)))
    except ValidationError:
        return False
    return True


def framework_output(
    view: RunView, attempt: int | None, committed: Iterable[ArtifactCommitted], read: ReadArtifact
) -> Iterator[bytes]:
    """Returns the output of an attempt, by default the last, or raises with the reason why there is none."""
    if view.origin == "imported":
        raise BadInputError("no_log", f"run {view.run_id} was imported, so evalledger never saw its output")
    attempt = attempt or view.attempts
    if attempt > view.attempts:
        raise BadInputError(
            "attempt_not_found", f"run {view.run_id} has no attempt {attempt}; it has made {view.attempts}"
        )
    logs = [one for one in committed if one.kind == "log" and one.attempt == attempt]
    if not logs and not view.closed and attempt == view.attempts:
        message = f"run {view.run_id} is still {view.status}; its output is stored when the attempt ends"
        raise BadInputError("run_open", message)
    # An attempt that left no output may have the host's explanation as its only log.
    if not logs or (len(logs) == 1 and _is_explanation(logs[0], read)):
        message = f"run {view.run_id} has no output from that attempt: its suite never started, or its host was lost"
        raise BadInputError("no_log", message)
    return read(logs[0].digest)
