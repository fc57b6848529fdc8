"""Prints text for people, and asks them to confirm.

Nothing that is printed here can move the cursor or be read as markup, and what looks like a credential is masked.
"""

import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

from evalledger_kernel.credentials import mask_credentials
from evalledger_schemas.errors import BadInputError

# One line of output: plain text, or a list of pieces, each of them plain or a pair of text and rich style.
Line = str | Sequence[str | tuple[str, str]]

# Control characters, the separators and overrides that reorder a line, and halves of a surrogate pair.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def _escape(text: str) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def clip(text: str, length: int) -> str:
    """Returns the text on one line of at most `length` characters.

    It masks credentials first, since one that was cut short might not be recognised.
    """
    text = " ".join(mask_credentials(text)[: 4 * length].split())
    return text if len(text) <= length else text[: length - 3] + "..."


def print_lines(lines: Iterable[Line], reveals_credential: bool = False) -> None:
    """Prints a command's outcome on standard output."""
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True, highlight=False)
    # Captured, because on a closed pipe rich would exit with 1, which here means that the gate failed.
    with console.capture() as styled:
        for line in lines:
            pieces = [line] if isinstance(line, str) else line
            pairs = [(piece, "") if isinstance(piece, str) else piece for piece in pieces]
            if not reveals_credential:
                pairs = [(mask_credentials(text), style) for text, style in pairs]
            console.print(Text.assemble(*((_escape(text), style) for text, style in pairs)))
    print(styled.get(), end="", flush=True)


def tell(message: str) -> None:
    """Prints progress, a warning or an error on standard error.

    Lines after the first are quoted, so that a suite's output cannot pose as ours or as a command to the CI system.
    """
    lines = map(_escape, mask_credentials(message).split("\n"))
    with suppress(OSError):  # A closed terminal must not keep a run from being sealed.
        print("\n  | ".join(lines), file=sys.stderr, flush=True)


def confirm_erasure(what: str, yes: bool) -> None:
    """Asks before `what` is erased, unless --yes was given. Raises if the answer is no, or nobody can be asked."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise BadInputError("usage", f"erasing {what} cannot be undone; add --yes")
    tell(f"Erase {what}? This cannot be undone. [y/N]")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BadInputError("declined", "nothing was erased")
