"""How values read on a page."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from markupsafe import Markup, escape

from evalledger_kernel.canonical import parse_finite
from evalledger_schemas.base import Document

MAX_SHOWN_CHARS = 50_000

_TONES = {
    **dict.fromkeys(["pass", "passed", "succeeded", "improved", "active", "ready", "whole", "authoritative"], "good"),
    **dict.fromkeys(["fail", "failed", "regressed", "revoked", "tainted"], "bad"),
    **dict.fromkeys(["queued", "running", "pending", "waiting"], "busy"),
    **dict.fromkeys(["completed", "scored", "answered", "appeared", "retired", "not_applicable"], "plain"),
    **dict.fromkeys(["proposed", "reviewed", "approved", "published"], "plain"),
}


def _tone(status: str) -> str:
    """What is not known to be good is never drawn as good."""
    return _TONES.get(status, "warn")


def _spoken(code: str) -> str:
    return code.replace("_", " ").capitalize()


def _sentence(message: str) -> Markup:
    """One of our own messages, whose backticks mark what to type."""
    message = message[:1].upper() + message[1:] if re.match(r"[a-z'-]+(?:[ ,]|$)", message) else message
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(message))))


def as_json(value: Any) -> str:
    plain = value.model_dump(exclude_defaults=True) if isinstance(value, Document) else value
    return json.dumps(plain, indent=2, ensure_ascii=False)


def _text(value: Any, most: int = MAX_SHOWN_CHARS) -> str:
    text = value if isinstance(value, str) else as_json(value)
    return text if len(text) <= most else f"{text[:most]}\n… and {len(text) - most:,} more characters"


def _line(value: Any, most: int = 140) -> str:
    text = " ".join((value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[: most * 4].split())
    return text if len(text) <= most else f"{text[:most]}…"


def _parsed(text: str) -> Any:
    """A span's body is JSON text, unless it was cut."""
    with suppress(ValueError, RecursionError):
        return parse_finite(text) if len(text) <= MAX_SHOWN_CHARS else text
    return text


def _percent(share: float) -> str:
    """Rounded down, so that nothing short of all reads as 100%. Only none at all reads as 0%."""
    return "under 0.1%" if 1e-9 < share < 0.001 else f"{int(share * 1_000 + 1e-9) / 10:g}%"


FILTERS: dict[str, Callable[..., Any]] = {
    "tone": _tone,
    "spoken": _spoken,
    "sentence": _sentence,
    "json": as_json,
    "text": _text,
    "line": _line,
    "parsed": _parsed,
    "percent": _percent,
    "count": "{:,}".format,
    "short": lambda name: re.sub("^(sha256|SHA256):", "", name)[:12],
}
