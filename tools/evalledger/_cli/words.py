"""The small words and styles that commands share."""

import json
import re
from typing import Any

from evalledger._cli.outcome import Line
from evalledger._cli.terminal import clip
from evalledger_kernel.errors import BadInputError

SHORT_ID = 12
_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
STYLES = {
    "pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow", "tainted": "bold red",
    "passed": "green", "failed": "red", "errored": "yellow", "unscored": "yellow",
}  # fmt: skip


def labelled(label: str, style: str, text: str) -> Line:
    return ["  ", (label, style), text]


def field_lines(fields: dict[str, Any], length: int = 160) -> list[Line]:
    """Under a row or an execution. Those with no value are left out."""
    texts = {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in fields.items()
        if value
    }
    return [[(f"{'':11}{name:<8} ", "dim"), clip(text, length)] for name, text in texts.items()]


def seconds_in(text: str, option: str) -> int | None:
    if (text := text.strip().lower()) == "never":
        return None
    if not (parts := re.fullmatch(r"([0-9]{1,9}) ?([smhd])", text)):
        raise BadInputError("usage", f"{option} takes a time such as 90d, 12h, 30m or 45s, or never")
    return int(parts[1]) * _UNITS[parts[2]]


def time_words(seconds: int) -> str:
    return next(f"{seconds // size}{unit}" for unit, size in _UNITS.items() if seconds % size == 0)
