"""Fetches the labels of one answer, which its case's page and the review queue both show."""

from evalledger_api.console.viewer import Viewer
from evalledger_kernel.paging import all_items
from evalledger_schemas.errors import LedgerError
from evalledger_schemas.releases import LabelView


def labels_of_case(viewer: Viewer, run: str, row: int) -> list[LabelView] | LedgerError:
    """Returns every label of one answer, newest first, or the reason why the viewer cannot read them."""
    return viewer.attempt(lambda: list(all_items(viewer.api.labels.page, run, row=row, newest_first=True)))
