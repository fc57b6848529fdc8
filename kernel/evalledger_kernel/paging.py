"""Reads a list that comes in pages."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from evalledger_schemas.api import Page

Item = TypeVar("Item")


def all_items(fetch: Callable[..., Page[Item]], *arguments: Any, **options: Any) -> Iterator[Item]:
    """Yields the items of every page, calling `fetch` again with each page's cursor."""
    page = fetch(*arguments, **options)
    yield from page.items
    while page.next:
        page = fetch(*arguments, **options | {"cursor": page.next})
        yield from page.items
