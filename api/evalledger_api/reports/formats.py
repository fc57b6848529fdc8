"""Writes a report as JUnit XML, Markdown or CSV. In each, users' text stays text."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from evalledger_kernel.credentials import mask_credentials
from evalledger_kernel.report_files import JUNIT_NAME
from evalledger_schemas.base import Verdict
from evalledger_schemas.releases import ReportFormat

_MARKDOWN_ITEMS = 50
_MARKDOWN_CHARS = 300
# What XML cannot hold, and what would reorder or break a line.
_UNFIT = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_NUMBER = re.compile(r"-?[0-9.]+")

JunitOutcome = Literal["failure", "error"] | None

_VERDICT_OUTCOMES: dict[Verdict, JunitOutcome] = {"pass": None, "fail": "failure", "inconclusive": "error"}


class ReportItem(NamedTuple):
    """One case of a report. `cells` go with the report's `columns`, and may be fewer."""

    name: str
    state: str
    outcome: JunitOutcome
    cells: list[str]


@dataclass(frozen=True)
class Report:
    """What a report says, in no format yet.

    `parts` has the figures of each variant or score. Its names are users' text, and those of `facts` are not.
    """

    title: str
    verdict: Verdict
    reasons: list[str]
    facts: dict[str, str]
    parts: list[tuple[str, str]]
    columns: list[str]
    items: list[ReportItem]


def _plain(text: str) -> str:
    """Masks credentials, and replaces characters that are unsafe in any format."""
    return _UNFIT.sub(" ", mask_credentials(text))


def _junit(report: Report) -> str:
    """Writes a file that is red exactly when the verdict is not a pass.

    The gate is a test of its own. Under a pass, a case that did not pass is marked skipped, since the policy allows it.
    """
    gate = ReportItem("gate", report.verdict, _VERDICT_OUTCOMES[report.verdict], [])
    items = [gate, *report.items]
    root = Element("testsuites", name=JUNIT_NAME)
    marks = ["skipped" if item.outcome and report.verdict == "pass" else item.outcome for item in items]
    counts = {"failures": marks.count("failure"), "errors": marks.count("error"), "skipped": marks.count("skipped")}
    totals = {name: str(count) for name, count in counts.items()}
    suite = SubElement(root, "testsuite", totals, name=_plain(report.title), tests=str(len(items)))
    properties = SubElement(suite, "properties")
    for name, value in (*report.facts.items(), *report.parts):
        SubElement(properties, "property", name=_plain(name), value=_plain(value))
    for item, mark in zip(items, marks, strict=True):
        case = SubElement(suite, "testcase", classname=_plain(report.title), name=_plain(item.name))
        if mark:
            cells = [f"{column}: {cell}" for column, cell in zip(report.columns, item.cells, strict=False) if cell]
            message = f"{item.state}, which the policy allows" if mark == "skipped" else item.state
            told = SubElement(case, mark, message=_plain(message))
            told.text = "\n".join(map(_plain, report.reasons if item is gate else cells))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _code(text: str) -> str:
    """Puts text in a Markdown code span, where nothing is markup, a link or a mention."""
    text = _plain(text)[:_MARKDOWN_CHARS].replace("`", "'").replace("\\", "\u29f5").replace("|", "\\|").strip()
    return f"`{text}`" if text else ""


def _padded_cells(item: ReportItem, report: Report) -> list[str]:
    return item.cells + [""] * (len(report.columns) - len(item.cells))


def _markdown_table(report: Report, items: list[ReportItem]) -> list[str]:
    """Writes the first items as a table, without the columns that are empty for all of them."""
    cells = [_padded_cells(item, report) for item in items]
    used = [number for number in range(len(report.columns)) if any(row[number] for row in cells)]
    rows = [["case", "state", *(report.columns[number] for number in used)]]
    for item, row in zip(items[:_MARKDOWN_ITEMS], cells, strict=False):
        rows.append([item.name, item.state, *(row[number] for number in used)])
    heading, *body = (f"| {' | '.join(map(_code, row))} |" for row in rows)
    lines = [heading, "|---" * len(rows[0]) + "|", *body]
    if len(items) > _MARKDOWN_ITEMS:
        lines += ["", f"And {len(items) - _MARKDOWN_ITEMS:,} more."]
    return lines


def _markdown(report: Report) -> str:
    lines = [f"### {report.verdict.upper()}: {_code(report.title)}", ""]
    if report.reasons:
        lines += [*(f"- {_code(reason)}" for reason in report.reasons), ""]
    lines += ["| | |", "|---|---|", *(f"| {name} | {_code(value)} |" for name, value in report.facts.items())]
    lines += [f"| {_code(name)} | {_code(value)} |" for name, value in report.parts[:_MARKDOWN_ITEMS]]
    if not_passed := [item for item in report.items if item.state != "passed"]:
        lines += ["", *_markdown_table(report, not_passed)]
    return "\n".join(lines) + "\n"


def _cell(text: str) -> str:
    """Returns text for a CSV cell, with a quote before anything that a spreadsheet would run as a formula."""
    text = _plain(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text) else text


def _csv(report: Report) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(map(_cell, ["case", "state", *report.columns]))
    for item in report.items:
        writer.writerow(map(_cell, [item.name, item.state, *_padded_cells(item, report)]))
    return text.getvalue()


_WRITERS: dict[ReportFormat, Callable[[Report], str]] = {"junit": _junit, "markdown": _markdown, "csv": _csv}


def write_report(kind: ReportFormat, report: Report) -> bytes:
    return _WRITERS[kind](report).encode()
