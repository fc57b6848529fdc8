"""Writes a report as one page in the console's style. It has no script, and asks for nothing from anywhere."""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup, escape

from evalledger_api.reports.report import Report, capitalised, plain

_TEXT_CHARS = 300
_SENTENCE_CHARS = 1_200
_STYLE_FILES = ("console/assets/layout.css", "console/assets/parts.css", "reports/page.css")
_TONES = {
    **dict.fromkeys(["pass", "passed", "improved"], "good"),
    **dict.fromkeys(["fail", "failed", "regressed"], "bad"),
    "appeared": "plain",
}


def _resource(path: str) -> str:
    return files("evalledger_api").joinpath(path).read_text(encoding="utf-8")


def _sentence(text: str) -> Markup:
    """Escapes a sentence, and turns its backticks into `<code>`."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(plain(capitalised(text), _SENTENCE_CHARS)))))


@cache
def _template() -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "text": lambda text, limit=_TEXT_CHARS: plain(text, limit),
        "sentence": _sentence,
        "count": "{:,}".format,
        "tone": lambda state: _TONES.get(state.partition(",")[0], "warn"),
        "heading": lambda name: capitalised(name.replace("_usd", " ($)").replace("_ms", " (ms)").replace("_", " ")),
    }
    style = "".join(map(_resource, _STYLE_FILES))
    style_hash = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return environment.from_string(_resource("reports/page.html"), {"style": Markup(style), "style_hash": style_hash})


def _says_something(column: str, values: set[str]) -> bool:
    """Says whether a column is worth its room. A row's number is in its name already."""
    return column != "row" and bool(values - {"1" if column == "trial" else ""})


def write_html(report: Report) -> str:
    """Writes the page. Its table leaves out the columns that say nothing."""
    cells = [report.cells(item) for item in report.items]
    used = [
        number for number, name in enumerate(report.columns) if _says_something(name, {row[number] for row in cells})
    ]
    columns = [report.columns[number] for number in used]
    rows = [(item, [row[number] for number in used]) for item, row in zip(report.items, cells, strict=True)]
    return _template().render(report=report, lead=report.lead, columns=columns, rows=rows)
