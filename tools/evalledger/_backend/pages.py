"""Reads the API's paged lists into plain lists. `--help` imports this module, so it loads the schemas on first use."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from evalledger_schemas.api import Page

Item = TypeVar("Item")


def fetch_all(fetch: Callable[..., Page[Item]], *arguments: Any, **options: Any) -> list[Item]:
    """Returns the items of every page of `fetch(*arguments, **options)`."""
    from evalledger_kernel.paging import all_items

    return list(all_items(fetch, *arguments, **options))


def fetch_first(count: int, fetch: Callable[..., Page[Item]], *arguments: Any, **options: Any) -> list[Item]:
    """Returns the first `count` items of `fetch(*arguments, **options)`, reading only the pages that hold them."""
    from evalledger_kernel.paging import all_items
    from evalledger_schemas.api import MAX_PAGE_ITEMS

    return list(islice(all_items(fetch, *arguments, limit=min(count, MAX_PAGE_ITEMS), **options), count))
