"""Makes one page of a list, and reads a list that comes in pages."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from evalledger_schemas.api import Page

Item = TypeVar("Item")


def page_of(found: list[tuple[str, Item]], limit: int) -> Page[Item]:
    """Makes a page from up to `limit` + 1 items, each given with the cursor that follows it."""
    has_more = len(found) > limit
    return Page(items=[item for _, item in found[:limit]], next=found[limit - 1][0] if has_more else None)


def all_items(fetch: Callable[..., Page[Item]], *arguments: Any, **options: Any) -> Iterator[Item]:
    """Yields the items of every page, calling `fetch` again with each page's cursor."""
    page = fetch(*arguments, **options)
    yield from page.items
    while page.next:
        page = fetch(*arguments, **options | {"cursor": page.next})
        yield from page.items
