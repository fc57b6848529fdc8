"""Joins what is signed to its content: a row to its answer, and an attempt to why it failed."""

from collections.abc import Iterable

from pydantic import ValidationError

from evalledger_kernel.errors import LedgerError
from evalledger_schemas.api import RowView
from evalledger_schemas.events import ArtifactCommitted
from evalledger_schemas.rows import Row, SavedAnswer
from evalledger_schemas.views import RunView

_EXPLANATION_BYTES = 1 << 20


def with_answer(row: Row, blocks: Iterable[bytes]) -> RowView:
    try:
        return RowView(row=row, answer=SavedAnswer.model_validate_json(b"".join(blocks)))
    except LedgerError as error:
        return RowView(row=row, unavailable=error.message)
    except ValidationError:
        return RowView(row=row, unavailable="its answer is not in a form that this evalledger can read")


def explaining_log(run: RunView, artifacts: Iterable[ArtifactCommitted]) -> str | None:
    """The digest of the `Explanation` of the last attempt, if it did not succeed and that is small enough to show."""
    if run.status == "succeeded" or not run.attempts:
        return None
    logs = [one for one in artifacts if one.kind == "log" and one.attempt == run.attempts]
    return logs[-1].digest if logs and logs[-1].size <= _EXPLANATION_BYTES else None
