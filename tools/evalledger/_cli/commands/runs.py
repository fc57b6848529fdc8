"""Commands that record runs: `run`, `import`, `cancel` and `retry`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from shlex import join
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from evalledger._backend.connection import current_home, full_run_id, open_api
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import next_step, short_id
from evalledger._cli.options import (
    MAX_ROW,
    BaselineOrBundle,
    Csv,
    Gate,
    Html,
    Junit,
    Key,
    Markdown,
    ReportFormat,
    Run,
    Suite,
    Trust,
    report_files,
)
from evalledger._cli.outcome import VERDICT_EXITS, Outcome
from evalledger._cli.terminal import tell
from evalledger_schemas.errors import BadInputError

if TYPE_CHECKING:
    from evalledger._backend.run_service import RecordedRun, RunService

app = CommandSet()

SHOWN_ROWS = 10
_LARGE_IMPORT_BYTES = 20 << 20

Out = Annotated[
    Path | None, Option(metavar="BUNDLE", help="Also write the run's signed record to this new folder, or .zip file.")
]
BundleOnly = Annotated[bool, Option("--bundle-only", help="Write only the bundle, and use no database.")]
Managed = Annotated[
    bool, Option("--managed", help="Have a worker make and sign the run, so that this machine needs no host key.")
]


@contextmanager
def _run_service(
    out: Path | None,
    bundle_only: bool = False,
    baseline: str | None = None,
    reports: Mapping[ReportFormat, Path] | None = None,
    keys: Sequence[Path] | None = None,
    trust: Path | None = None,
) -> Iterator[RunService]:
    """Yields the service for these options. A baseline bundle is verified here, before anything else is done."""
    from evalledger._backend.baselines import open_baseline
    from evalledger._backend.run_service import RunService

    bundles = {Path(path).resolve() for path in (out, baseline) if path}
    for path in (reports or {}).values():
        if path.resolve() in bundles:
            raise BadInputError("usage", f"{path} is a bundle's path, and a report would replace it; choose another")
    home = current_home()
    home.create()
    with open_baseline(baseline, keys or [], trust) as bundle:
        yield RunService(home, out, bundle_only, tell, SHOWN_ROWS, bundle or baseline, reports or {})


def _verify_options(keys: Sequence[Path] | None, trust: Path | None) -> list[str]:
    """Returns the options under which `verify` trusts both a new bundle's baseline and this host."""
    from evalledger_host.keyfiles import read_public_key

    if not keys:
        return ["--trust", str(trust)] if trust else []
    home = current_home()
    if home.own_public_key() not in (None, *map(read_public_key, keys)):
        keys = [*keys, home.publish_host_key()]
    return [word for key in keys for word in ("--key", str(key))]


def _recorded_outcome(
    recorded: RecordedRun, masked: Sequence[str] = (), bundle_only: bool = False, trusting: Sequence[str] = ()
) -> Outcome:
    from evalledger._cli.run_output import explanation_words, logs_commands, report_data, report_lines

    report = recorded.report
    if recorded.explanation:
        tell(explanation_words(report.view, recorded.explanation))
    data = report_data(report) | {
        "bundle": str(recorded.bundle) if recorded.bundle else None,
        "explanation": recorded.explanation,
        "alreadyRecorded": recorded.already_recorded,
        "masked": list(masked),
    }
    if report.graded and report.graded.executions:
        command = f"evidence {short_id(report.view.run_id)}"
    elif recorded.bundle:
        command = join(["verify", str(recorded.bundle), *trusting])
    else:
        command = f"show {short_id(report.view.run_id)}"
    logs = [] if bundle_only else logs_commands(report.view)
    return Outcome(data, [*report_lines(report), *next_step(*logs, command)], VERDICT_EXITS[report.view.gate.verdict])


@app.command("run", with_config=True)
def run_suite(
    suite: Suite = Path(),
    gate: Gate = None,
    out: Out = None,
    bundle_only: BundleOnly = False,
    managed: Managed = False,
    baseline: BaselineOrBundle = None,
    keys: Key = None,
    trust: Trust = None,
    junit: Junit = None,
    markdown: Markdown = None,
    csv: Csv = None,
    html: Html = None,
) -> Outcome:
    """Run a suite, record the results and decide the gate."""
    from evalledger._client import archives
    from evalledger_host.sandbox.process import Workspace
    from evalledger_host.scratch import scratch_folder
    from evalledger_host.workflows.review import resolve_to_run

    reports = report_files(junit, markdown, csv, html)
    with (
        _run_service(out, bundle_only, baseline, reports, keys, trust) as service,
        scratch_folder(service.home.work) as scratch,
    ):
        workspace = Workspace(scratch)
        resolved, problems = resolve_to_run(suite, gate, service.home.private, workspace.suite)
        for problem in problems:
            tell(f"warning: {problem}")
        service = service.under(resolved.pinned.version.policy)
        if managed:
            request = partial(archives.request_run, resolved=resolved, copy=workspace.suite)
            recorded = service.request(request, True, resolved.workflow.grading)
        else:
            recorded = service.run_suite(resolved, workspace)
    return _recorded_outcome(
        recorded, bundle_only=bundle_only, trusting=_verify_options(keys, trust) if baseline else ()
    )


@app.command("import", with_config=True)
def import_results(
    files: Annotated[list[Path], Argument(metavar="FILE", help="The result files of one run, or their folder.")],
    name: Annotated[
        str | None,
        Option("--name", metavar="NAME", help="The run's name; by default its format's, as in junit-import."),
    ] = None,
    expect_cases: Annotated[
        int | None,
        Option(metavar="N", min=1, max=MAX_ROW, help="How many rows a complete run has, so that missing ones count."),
    ] = None,
    gate: Gate = None,
    scorer: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A score that decides whether a row passes; in an Inspect log, by default all do. "
            "For saved answers, also `equals` or `contains`. May be repeated.",
        ),
    ] = None,
    pass_at: Annotated[
        str | None, Option(metavar="NUMBER", help="The lowest value of a deciding score that passes; by default 1.")
    ] = None,
    column: Annotated[
        list[str] | None,
        Option(
            metavar="FIELD=NAME",
            help="The column of saved answers that holds a field, as in passed=Verdict. May be repeated.",
        ),
    ] = None,
    plan: Annotated[
        Path | None, Option(metavar="FILE", help="Grade the answers with this grading plan before deciding.")
    ] = None,
    redact: Annotated[
        bool, Option("--redact", help="If a file holds a credential, store a masked copy instead of refusing it.")
    ] = False,
    out: Out = None,
    bundle_only: BundleOnly = False,
    managed: Managed = False,
    baseline: BaselineOrBundle = None,
    keys: Key = None,
    trust: Trust = None,
    junit: Junit = None,
    markdown: Markdown = None,
    csv: Csv = None,
    html: Html = None,
) -> Outcome:
    """Record results that you already have, and decide the gate.

    A file's format is recognised from its content. It may be JUnit XML, your own rows in CSV or JSONL, or the results
    of Promptfoo, DeepEval, Inspect, Ragas, lm-eval, pydantic-evals, SWE-bench, terminal-bench, Harbor or Google ADK.
    """
    from evalledger._client import archives
    from evalledger_host.recording.credential_search import masking_notice
    from evalledger_host.results.run_results import read_results
    from evalledger_host.runs.imports import import_settings, prepare_import
    from evalledger_host.scratch import scratch_folder

    columns = [(field, header) for field, _, header in (text.partition("=") for text in column or ())]
    settings = import_settings(gate, expect_cases, scorer, pass_at, plan, redact, name, columns)
    reports = report_files(junit, markdown, csv, html)
    with (
        _run_service(out, bundle_only, baseline, reports, keys, trust) as service,
        scratch_folder(service.home.work) as scratch,
    ):
        prepared = prepare_import(files, settings, scratch)
        service = service.under(prepared.workflow.version.policy)
        for words in prepared.masked:
            tell(masking_notice(words))
        size = sum(file.size for file in prepared.files)
        if size > _LARGE_IMPORT_BYTES:
            tell(f"Reading {size >> 20:,} MiB of results")
        # The files are read here even if a worker will read them, so that a bad one is named and never recorded.
        version = prepared.workflow.version
        with read_results(prepared.files, version.suite, version.policy.tag_keys) as results:
            if managed:
                request = partial(archives.request_import, prepared=prepared)
                recorded = service.request(request, False, settings.plan, settings.policy)
            else:
                recorded = service.import_results(prepared, results)
    if recorded.already_recorded:
        tell("These results were already imported with the same settings, so this is the earlier run.")
    return _recorded_outcome(recorded, prepared.masked, bundle_only, _verify_options(keys, trust) if baseline else ())


@app.command("cancel")
def cancel_run(run: Run) -> Outcome:
    """Ask a queued or running run to stop."""
    with open_api(writing=True) as api:
        accepted = api.runs.cancel(full_run_id(api, run))
    run = short_id(accepted.run_id)
    sentence = f"Run {run} had already been asked to stop." if accepted.repeated else f"Asked run {run} to stop."
    return Outcome(accepted.model_dump(), [sentence, *next_step(f"show {run}")])


@app.command("retry")
def retry_run(run: Run, out: Out = None) -> Outcome:
    """Run a managed run again, with the same files and settings."""
    with _run_service(out) as service:
        recorded = service.request(lambda api, baseline: api.runs.retry(full_run_id(api, run)), executes=True)
    return _recorded_outcome(recorded)
