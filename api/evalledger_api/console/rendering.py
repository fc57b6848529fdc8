"""Renders the console's templates, with the filters that format values. All that a template prints is escaped."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from evalledger_kernel.canonical import digest, parse_finite
from evalledger_kernel.cost import cost_with_rows
from evalledger_kernel.gate.messages import cost_text, explain, rate_text, variant_name
from evalledger_kernel.gate.numbers import dollars_text, exact_dollars_text
from evalledger_kernel.gate.quarantine import quarantined_cases
from evalledger_kernel.governance.authority import DOUBT_MESSAGES
from evalledger_kernel.rows import row_state
from evalledger_schemas.base import Document
from evalledger_schemas.errors import LedgerError

MAX_SHOWN_CHARS = 50_000

_TONES = {
    **dict.fromkeys(
        ["pass", "passed", "succeeded", "improved", "active", "ready", "complete", "authoritative"], "good"
    ),
    **dict.fromkeys(["fail", "failed", "regressed", "revoked", "tainted"], "bad"),
    **dict.fromkeys(["queued", "running", "pending", "waiting"], "busy"),
    **dict.fromkeys(["completed", "scored", "answered", "appeared", "retired", "not_applicable"], "plain"),
    **dict.fromkeys(["proposed", "reviewed", "approved", "published"], "plain"),
}


def _tone(status: str) -> str:
    """Returns the CSS class that colours a status. An unknown status is a warning, never good."""
    return _TONES.get(status, "warn")


def _humanise(code: str) -> str:
    """Turns a code such as `timed_out` into words."""
    return code.replace("_", " ").capitalize()


def _sentence(message: str) -> Markup:
    """Formats one of our own messages as HTML: it gets a capital letter, and backticks become `<code>`."""
    message = message[:1].upper() + message[1:] if re.match(r"[a-z'-]+(?:[ ,]|$)", message) else message
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(message))))


def _as_json(value: Any) -> str:
    plain = value.model_dump(exclude_defaults=True) if isinstance(value, Document) else value
    return json.dumps(plain, indent=2, ensure_ascii=False)


def _text(value: Any, limit: int = MAX_SHOWN_CHARS) -> str:
    """Returns text as it is, or any other value as JSON, cut to `limit` characters."""
    text = value if isinstance(value, str) else _as_json(value)
    return text if len(text) <= limit else f"{text[:limit]}\n… and {len(text) - limit:,} more characters"


def _line(value: Any, limit: int = 140) -> str:
    """Returns a value as one line, cut to `limit` characters."""
    text = " ".join((value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[: limit * 4].split())
    return text if len(text) <= limit else f"{text[:limit]}…"


def _parsed(text: str) -> Any:
    """Parses a span's body as JSON. A body that is too long, or was cut and does not parse, stays text."""
    with suppress(ValueError, RecursionError):
        return parse_finite(text) if len(text) <= MAX_SHOWN_CHARS else text
    return text


def _duration(milliseconds: float | None) -> str:
    """Formats a length of time in the unit that suits it."""
    if milliseconds is None:
        return "unknown"
    if milliseconds < 10_000:
        return f"{milliseconds:,.0f} ms"
    minutes, seconds = divmod(round(milliseconds / 1_000), 60)
    return f"{minutes:,} min {seconds} s" if minutes else f"{milliseconds / 1_000:.1f} s"


FILTERS: dict[str, Callable[..., Any]] = {
    "tone": _tone,
    "humanise": _humanise,
    "sentence": _sentence,
    "json": _as_json,
    "text": _text,
    "line": _line,
    "parsed": _parsed,
    "percent": rate_text,
    "duration": _duration,
    "count": "{:,}".format,
    "short": lambda name: re.sub("^(sha256|SHA256):", "", name)[:12],
    "cost": cost_text,
    "row_cost": lambda row: cost_with_rows(None, [row]),
    "dollars": dollars_text,
    "exact_dollars": exact_dollars_text,
    "explain": explain,
    "quarantined": quarantined_cases,
    "doubt": DOUBT_MESSAGES.get,
    "row_state": row_state,
    "variant_name": variant_name,
}


@cache
def assets() -> dict[str, bytes]:
    """Returns the contents of the console's static files, by name."""
    return {file.name: file.read_bytes() for file in (files(__package__) / "assets").iterdir()}


@cache
def _asset_url(name: str) -> str:
    return f"/console/assets/{name}?{digest(assets()[name])[-12:]}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= FILTERS
    environment.tests["withheld"] = lambda value: isinstance(value, LedgerError)
    environment.globals["asset"] = _asset_url
    return environment


def render(template: str, **values: Any) -> bytes:
    return _environment().get_template(f"{template}.html").render(values).encode(errors="replace")
