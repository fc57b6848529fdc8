"""Writes the reports that list every case for a program to read: JUnit XML and CSV."""

import csv
import io
import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from evalledger_api.reports.report import JunitOutcome, Report, ReportItem, plain
from evalledger_kernel.report_files import JUNIT_NAME
from evalledger_schemas.base import Verdict

_NUMBER = re.compile(r"-?[0-9.]+")
_VERDICT_OUTCOMES: dict[Verdict, JunitOutcome] = {"pass": None, "fail": "failure", "inconclusive": "error"}


def _is_skipped(item: ReportItem, report: Report) -> bool:
    """Says whether a case is quarantined, or did not pass under a policy that allows it."""
    return item.is_quarantined or bool(item.outcome and report.verdict == "pass")


def write_junit(report: Report) -> str:
    """Writes a file that is red exactly when the verdict is not a pass. The gate is a test of its own."""
    gate = ReportItem("gate", report.verdict, _VERDICT_OUTCOMES[report.verdict], [])
    items = [gate, *report.items]
    reasons = [one.sentence for one in report.lead.reasons]
    root = Element("testsuites", name=JUNIT_NAME)
    marks = ["skipped" if _is_skipped(item, report) else item.outcome for item in items]
    counts = {"failures": marks.count("failure"), "errors": marks.count("error"), "skipped": marks.count("skipped")}
    totals = {name: str(count) for name, count in counts.items()}
    suite = SubElement(root, "testsuite", totals, name=plain(report.title), tests=str(len(items)))
    properties = SubElement(suite, "properties")
    quarantine = [("quarantine", note.words) for note in report.quarantine]
    for name, value in (*report.facts.items(), *report.parts, *quarantine):
        SubElement(properties, "property", name=plain(name), value=plain(value))
    for item, mark in zip(items, marks, strict=True):
        case = SubElement(suite, "testcase", classname=plain(report.title), name=plain(item.name))
        if mark:
            cells = [f"{column}: {cell}" for column, cell in zip(report.columns, item.cells, strict=False) if cell]
            excuse = "and is quarantined" if item.is_quarantined else "which the policy allows"
            message = f"{item.state}, {excuse}" if mark == "skipped" else item.state
            told = SubElement(case, mark, message=plain(message))
            told.text = "\n".join(map(plain, reasons if item is gate else cells))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _cell(text: str) -> str:
    """Returns text for a CSV cell, with a quote before anything that a spreadsheet would run as a formula."""
    text = plain(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text) else text


def write_csv(report: Report) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(map(_cell, ["case", "state", *report.columns]))
    for item in report.items:
        writer.writerow(map(_cell, [item.name, item.state, *report.cells(item)]))
    return text.getvalue()
