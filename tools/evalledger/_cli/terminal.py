"""Prints text for people, and asks them to confirm.

No text that is printed here can move the cursor or be read as markup, and what looks like a credential is masked.
"""

import os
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
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}m")
_CI_COMMAND = re.compile(r"^(?=[^\S\n]*(?:::|##(?:vso)?\[))", re.MULTILINE)
_CLEAR_LINE = "\x1b[K"

# Whether the terminal's current line has a count of cases, which whatever is printed next replaces.
_is_count_shown = False


def _escape(text: str) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def harmless_output(text: str) -> str:
    """Returns a program's output with its lines and tabs, but with no colour and no other control character.

    A line that a CI system would take for a command is quoted.
    """
    text = mask_credentials(_COLOUR.sub("", text)).replace("\r\n", "\n")
    text = _UNSAFE.sub(lambda found: found[0] if found[0] in "\n\t" else _escape(found[0]), text)
    return _CI_COMMAND.sub("| ", text)


def clip(text: str, length: int) -> str:
    """Returns the text on one line of at most `length` characters.

    It masks credentials first, since one that was cut short might not be recognised.
    """
    text = " ".join(mask_credentials(text)[: 4 * length].split())
    return text if len(text) <= length else text[: length - 3] + "..."


def _clear_count() -> None:
    global _is_count_shown
    if _is_count_shown:
        _is_count_shown = False
        with suppress(OSError):
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)


def print_lines(lines: Iterable[Line], reveals_credential: bool = False) -> None:
    """Prints a command's outcome on standard output."""
    from rich.console import Console
    from rich.text import Text

    _clear_count()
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
    from evalledger_host.sandbox.progress import CaseCount, is_worth_logging

    global _is_count_shown
    text = "\n  | ".join(map(_escape, mask_credentials(message).split("\n")))
    with suppress(OSError):  # A closed terminal must not keep a run from being sealed.
        is_in_place = isinstance(message, CaseCount) and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        if is_in_place or is_worth_logging(message):
            _clear_count()
            _is_count_shown = is_in_place
            print(text, end="\r" if is_in_place else "\n", file=sys.stderr, flush=True)


def confirm_erasure(what: str, yes: bool) -> None:
    """Asks before `what` is erased, unless --yes was given. Raises if the answer is no, or nobody can be asked."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise BadInputError("usage", f"erasing {what} cannot be undone; add --yes")
    _ask(f"Erase {what}?", "nothing was erased")


def _ask(question: str, if_declined: str) -> None:
    tell(f"{question} This cannot be undone. [y/N]")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BadInputError("declined", if_declined)


def confirm_at_a_terminal(warnings: Iterable[str], question: str, yes: bool) -> None:
    """Prints the warnings and, unless --yes was given or a script is running the command, asks whether to go on."""
    for warning in warnings:
        tell(warning)
    if not yes and sys.stdin.isatty():
        _ask(question, "nothing was changed")
