"""The arguments that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option


def _use_config(context: typer.Context, path: Path | None) -> Path | None:
    """As the variable, which a server's second process inherits."""
    if path:
        name, before = "EVALLEDGER_CONFIG", os.environ.get("EVALLEDGER_CONFIG", "")
        os.environ[name] = str(path)
        context.call_on_close(lambda: os.environ.update({name: before}))
    return path


Config = Annotated[
    Path | None,
    Option("--config", metavar="FILE", help="The host's settings, in place of its config.yaml.", callback=_use_config),
]
TlsCert = Annotated[Path | None, Option(metavar="PEM", help="Serve HTTPS with this chain.")]
TlsKey = Annotated[Path | None, Option(metavar="PEM", help="The certificate's private key.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead of text.")]
Suite = Annotated[Path, Argument(metavar="DIR", help="The folder of evalledger.yaml, or the file itself.")]
Run = Annotated[str, Argument(metavar="RUN", help="An id, a unique prefix of one, or `latest`.")]
Gate = Annotated[Path | None, Option(metavar="FILE", help="Decide under this policy.")]
Out = Annotated[Path | None, Option(metavar="BUNDLE", help="Also write the run's record to this new folder.")]
BundleOnly = Annotated[bool, Option("--bundle-only", help="Write only a bundle, and use no database.")]
Managed = Annotated[bool, Option("--managed", help="Have a worker do it and sign it. This takes no host key.")]
Baseline = Annotated[str | None, Option(metavar="RUN", help="Compare with this, and not with the promoted one.")]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Write a JUnit XML report.")]
Markdown = Annotated[Path | None, Option(metavar="FILE", help="Write a report for a pull request.")]
Csv = Annotated[Path | None, Option(metavar="FILE", help="Write a report for a spreadsheet.")]
ReportKind = Literal["junit", "markdown", "csv"]
Yes = Annotated[bool, Option("--yes", help="Do not ask.")]
Limit = Annotated[int, Option(metavar="N", min=1, max=1_000_000, help="List at most this many.")]


def group(**options: Any) -> typer.Typer:
    return typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False, **options)


def report_files(junit: Path | None, markdown: Path | None, csv: Path | None) -> dict[ReportKind, Path]:
    given: dict[ReportKind, Path | None] = {"junit": junit, "markdown": markdown, "csv": csv}
    return {kind: path for kind, path in given.items() if path}
