"""Builds the report of a run or of a comparison. No input, answer or evidence is in a report.

An unnamed case goes by its key and its row, and so does any case for a caller without content permission.
"""

from collections.abc import Callable

from evalledger_api.reports.comparison import comparison_report
from evalledger_api.reports.html import write_html
from evalledger_api.reports.listings import write_csv, write_junit
from evalledger_api.reports.markdown import write_markdown
from evalledger_api.reports.reader import ReportReader
from evalledger_api.reports.report import MAX_TABLE_CASES, Report
from evalledger_api.reports.run import RunReportBuilder
from evalledger_schemas.releases import ComparisonRequest, ReportFormat

_WRITERS: dict[ReportFormat, Callable[[Report], str]] = {
    "junit": write_junit,
    "csv": write_csv,
    "markdown": write_markdown,
    "html": write_html,
}
# The formats for people, which have a lead, and how many cases their tables hold. The others list every case.
_TABLE_CASES: dict[ReportFormat, int] = {"markdown": 0, "html": MAX_TABLE_CASES}


def report_run(reader: ReportReader, run: str, kind: ReportFormat, decision: str | None = None) -> bytes:
    """Reports the run's current verdict, unless one of its decisions is named."""
    builder = RunReportBuilder(reader, run, decision)
    report = builder.with_lead(_TABLE_CASES[kind]) if kind in _TABLE_CASES else builder.with_every_row()
    return _WRITERS[kind](report).encode()


def report_comparison(reader: ReportReader, asked: ComparisonRequest, kind: ReportFormat) -> bytes:
    """Reports a comparison, with the cases that changed."""
    return _WRITERS[kind](comparison_report(reader, asked, _TABLE_CASES.get(kind))).encode()
