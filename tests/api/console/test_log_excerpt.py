"""A framework's output is cut into pages that lose nothing."""

import pytest

from evalledger_api.console.log_excerpt import PAGE_BYTES, excerpt


def blocks(text):
    data = text.encode()
    return (data[at : at + 7_001] for at in range(0, len(data), 7_001))


@pytest.mark.parametrize(
    "text",
    ["".join(f"línea {n}\n" for n in range(12_000)), "a" + "語" * 40_000, "x" * PAGE_BYTES + "\n"],
    ids=["lines", "one long line", "one byte too many"],
)
def test_the_pages_add_up_to_the_log_and_the_last_has_its_end(text):
    pages = [excerpt(blocks(text), 0)]
    while pages[-1].next:
        pages.append(excerpt(blocks(text), pages[-1].next))
    assert "".join(page.text for page in pages) == text
    assert all(len(page.text.encode()) <= PAGE_BYTES for page in pages)
    last = excerpt(blocks(text), pages[0].last)
    assert (last.next, len(last.text) > 10_000, text.endswith(last.text)) == (None, True, True)


def test_colours_are_dropped_and_a_progress_bar_becomes_lines():
    assert excerpt([b"\x1b[32mok\x1b[0m\r\n1%\r2%\x1b[K\n\xff"], 0).text == "ok\n1%\n2%\n\ufffd"
