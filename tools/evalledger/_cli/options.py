"""The arguments and options that several commands share, and the parsing of their values."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from evalledger._cli.formatting import SECONDS_IN_UNIT
from evalledger_schemas.errors import BadInputError

MAX_ROW = 1_000_000_000
RUN_HELP = "A run's id, a unique prefix of it, or `latest`."

Suite = Annotated[Path, Argument(metavar="DIR", help="The folder that holds evalledger.yaml, or that file.")]
Run = Annotated[str, Argument(metavar="RUN", help=RUN_HELP)]
GradingPass = Annotated[str, Argument(metavar="PASS", help="A grading pass's id, or a unique prefix of it.")]
PrincipalName = Annotated[str, Argument(metavar="PRINCIPAL", help="A team member's name or id.")]
Row = Annotated[int, Option(metavar="N", min=0, max=MAX_ROW, help="The row's number, counting from 0.")]
Gate = Annotated[Path | None, Option(metavar="FILE", help="Decide with the policy in this file.")]
GateName = Annotated[str | None, Option("--gate", metavar="NAME", help="The gate's name, or its policy file.")]
Baseline = Annotated[str | None, Option(metavar="RUN", help="Compare with this run instead of the promoted baseline.")]
BaselineOrBundle = Annotated[
    str | None,
    Option(metavar="RUN|BUNDLE", help="Compare with this run, or this bundle, instead of the promoted baseline."),
]
Key = Annotated[
    list[Path] | None,
    Option("--key", metavar="PEM", help="Trust a bundle that this public key signed. May be repeated."),
]
Trust = Annotated[
    Path | None, Option("--trust", metavar="FILE", help="Trust a bundle that the keys in this trust file signed.")
]
WithPassed = Annotated[bool, Option("--all", help="Also list those that passed.")]
Limit = Annotated[int, Option(metavar="N", min=1, max=1_000_000, help="List at most this many.")]
Yes = Annotated[bool, Option("--yes", help="Do not ask for confirmation.")]

Junit = Annotated[Path | None, Option(metavar="FILE", help="Write a JUnit XML report.")]
Markdown = Annotated[Path | None, Option(metavar="FILE", help="Write a Markdown report, for a pull request.")]
Csv = Annotated[Path | None, Option(metavar="FILE", help="Write a CSV report, for a spreadsheet.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Write a report as one web page, for a CI artifact.")]
ReportFormat = Literal["junit", "markdown", "csv", "html"]


def report_files(
    junit: Path | None, markdown: Path | None, csv: Path | None, html: Path | None
) -> dict[ReportFormat, Path]:
    """Returns the file for each report format that was asked for."""
    files: dict[ReportFormat, Path | None] = {"junit": junit, "markdown": markdown, "csv": csv, "html": html}
    return {report_format: path for report_format, path in files.items() if path}


def parse_duration(text: str, option: str) -> int | None:
    """Returns the seconds in a duration such as `90d`, or None for `never`. An error names `option`."""
    text = text.strip().lower()
    if text == "never":
        return None
    parts = re.fullmatch(r"([0-9]{1,9}) ?([smhd])", text)
    if not parts:
        raise BadInputError("usage", f"{option} takes a time such as 90d, 12h, 30m or 45s, or never")
    return int(parts[1]) * SECONDS_IN_UNIT[parts[2]]
