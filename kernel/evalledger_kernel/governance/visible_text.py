"""Spells out the characters that a reader cannot see, so that texts which differ never look the same for them."""

import re

# Control characters but the tab, those that reorder a line, and those that have no width, such as Unicode's tags.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0a-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2028-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a"
    "\U000e0000-\U000e0fff]"
)


def spelt_out(text: str) -> str:
    """Returns the text with an escape in place of each invisible character."""
    return _INVISIBLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
