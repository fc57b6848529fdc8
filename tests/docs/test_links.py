"""Checks that every relative link in the documentation leads to a file, and to a heading where it names one."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.paths import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = [*(REPOSITORY / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")), *sorted(DOCS.rglob("*.md"))]

CODE_BLOCK = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"`[^`]*`")
HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)
LINK_TARGET = re.compile(r"\]\(([^)\s]+)\)")


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors_of(page):
    """Returns the anchors that GitHub gives to a page's headings. A repeated heading gets a number."""
    names = Counter(
        re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in HEADING.findall(prose_of(page))
    )
    return {*names, *(f"{name}-{number}" for name, count in names.items() for number in range(1, count))}


def links_of(page):
    """Yields each relative link as it is written, with the file and the anchor that it names."""
    for target in LINK_TARGET.findall(CODE_SPAN.sub("", prose_of(page))):
        url = urlsplit(target)
        if not url.scheme:
            file = (page.parent / unquote(url.path)).resolve() if url.path else page
            yield target, file, url.fragment


def resolves(file, anchor):
    return file.exists() and file.is_relative_to(REPOSITORY) and (not anchor or anchor in anchors_of(file))


def broken_links_of(page):
    return [target for target, file, anchor in links_of(page) if not resolves(file, anchor)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_every_relative_link_resolves(page):
    assert broken_links_of(page) == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {file for _, file, _ in links_of(index)}
    assert set(DOCS.rglob("*.md")) - listed == {index}
