"""Makes one page of a list."""

from typing import TypeVar

from evalledger_schemas.api import Page

Item = TypeVar("Item")


def page_of(found: list[tuple[str, Item]], limit: int) -> Page[Item]:
    """Makes a page from up to `limit` + 1 items, each given with the cursor that follows it."""
    has_more = len(found) > limit
    return Page(items=[item for _, item in found[:limit]], next=found[limit - 1][0] if has_more else None)
