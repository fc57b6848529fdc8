"""A signed row beside its saved answer."""

from collections.abc import Iterable

from pydantic import ValidationError

from evalledger_kernel.errors import LedgerError
from evalledger_schemas.api import RowView
from evalledger_schemas.rows import Row, SavedAnswer


def with_answer(row: Row, blocks: Iterable[bytes]) -> RowView:
    try:
        return RowView(row=row, answer=SavedAnswer.model_validate_json(b"".join(blocks)))
    except LedgerError as error:
        return RowView(row=row, unavailable=error.message)
    except ValidationError:
        return RowView(row=row, unavailable="its answer is not in a form that this evalledger can read")
