"""Commands that erase stored content: `erase` does it now, and the `retention` group once the content is old."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from evalledger._backend.connection import fetch_all, fetch_first, full_run_id, open_api
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import counted, duration_words, erased_words, short_id, table, to_minute
from evalledger._cli.options import MAX_ROW, RUN_HELP, Limit, Yes, parse_duration
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import Line, clip, confirm_erasure
from evalledger_schemas.errors import BadInputError, NotAuthorisedError

if TYPE_CHECKING:
    from evalledger_schemas.operations.public import Api
    from evalledger_schemas.retention import Retention

app = CommandSet()

_COPIES_REMAIN = "Copies in runs' results and logs, and in backups, are not erased."


def _case_note(api: Api, run: str, row: int) -> str:
    """Names a row's case, if the caller may read it, since a row's number need not be its place in the dataset."""
    from evalledger._backend.reports import answers_of

    answer = answers_of(api, run, [row]).get(row)
    return f" (case {clip(answer.label, 80)})" if answer else ""


def _erase_run(run: str, row: int | None, yes: bool) -> Outcome:
    with open_api(writing=True) as api:
        run = full_run_id(api, run)
        what = "the content" if row is None else f"the answer in row {row}, and the result files and logs,"
        case = "" if yes or row is None else _case_note(api, run, row)
        confirm_erasure(f"{what} of run {run}{case}", yes)
        erased = api.runs.erase(run) if row is None else api.retention.erase_answer(run, row)
    lines = [
        erased_words(f"{what} of run {short_id(run)}", erased.repeated),
        "The verdict is kept. Backups and exported bundles still have their copies.",
    ]
    if row is None:
        lines.append("An uploaded suite is erased with its last run, unless a gate or a proposal uses it; see --suite.")
    return Outcome(erased.model_dump(), lines)


def _is_digest(text: str) -> bool:
    return re.fullmatch("sha256:[0-9a-f]{64}", text) is not None


def _workflow_digest(api: Api, reference: str) -> str:
    return reference if _is_digest(reference) else api.runs.get(reference).workflow


def _erase_suite(reference: str, yes: bool) -> Outcome:
    with open_api(writing=True) as api:
        workflow = _workflow_digest(api, reference)
        confirm_erasure(f"the uploaded files of workflow version {workflow}", yes)
        erased = api.retention.erase_suite(workflow)
    if erased.repeated:
        sentence = f"Workflow version {workflow} has no uploaded files of its own left."
    else:
        sentence = f"Erased {counted(len(erased.erased), 'file')} of workflow version {workflow}."
    lines = [sentence, _COPIES_REMAIN]
    if erased.kept:
        lines.append(
            f"Kept {counted(len(erased.kept), 'file')} that other versions also use; `--file PATH` erases one."
        )
    return Outcome(erased.model_dump(), lines)


def _file_digest(api: Api, reference: str | None, path: str) -> str:
    """Returns the digest of the file at `path` in the workflow version that `reference` names."""
    from evalledger_kernel.workflow import PinnedWorkflow

    if reference is None:
        raise BadInputError("usage", "name a run or a workflow version that has the file, or give its sha256: digest")
    workflow = _workflow_digest(api, reference)
    for packed in PinnedWorkflow.of(api.runs.workflow(workflow)).files:
        if packed.path == str(PurePosixPath(path)):
            return packed.digest
    raise BadInputError("file_not_found", f"workflow version {workflow} has no {path}; give its path within the suite")


def _erase_file(reference: str | None, path: str, yes: bool) -> Outcome:
    with open_api(writing=True) as api:
        digest = path if _is_digest(path) else _file_digest(api, reference, path)
        confirm_erasure(f"{path} in every workflow version that has the same bytes", yes)
        erased = api.retention.erase_file(digest)
    sentence = f"{erased_words(path, erased.repeated)} From now on, a file with the same bytes is refused."
    return Outcome(erased.model_dump(), [sentence, _COPIES_REMAIN])


def _erase_reason(reference: str, yes: bool) -> Outcome:
    with open_api(writing=True) as api:
        proposal = api.proposals.get(reference).id
        confirm_erasure(f"the reason of proposal {proposal}", yes)
        erased = api.retention.erase_reason(proposal)
    name = f"proposal {short_id(proposal)}"
    sentence = erased_words(f"the reason of {name}", erased.repeated) if erased.keys else f"The {name} has no reason."
    return Outcome(erased.model_dump(), [sentence])


@app.command("erase")
def erase(
    run: Annotated[str | None, Argument(metavar="RUN", help=f"{RUN_HELP} Or a workflow version's digest.")] = None,
    row: Annotated[int | None, Option(metavar="N", min=0, max=MAX_ROW, help="Erase only this row's answer.")] = None,
    suite: Annotated[bool, Option("--suite", help="Erase only the suite's uploaded files.")] = False,
    file: Annotated[
        str | None,
        Option(metavar="PATH", help="Erase only this uploaded file, given by path or digest, from every version."),
    ] = None,
    proposal: Annotated[str | None, Option(metavar="ID", help="Erase only the reason of this proposal.")] = None,
    yes: Yes = False,
) -> Outcome:
    """Permanently erase a run's content. Its verdict is kept.

    The content is the run's answers, evidence, logs, result files and uploaded suite.
    """
    if proposal is not None:
        if suite or any(one is not None for one in (run, row, file)):
            raise BadInputError("usage", "--proposal takes no run, --row, --suite or --file")
        return _erase_reason(proposal, yes)
    if [row is not None, suite, file is not None].count(True) > 1:
        raise BadInputError("usage", "give only one of --row, --suite and --file")
    if file is not None:
        return _erase_file(run, file, yes)
    if run is None:
        raise BadInputError("usage", "name the run to erase; `evalledger runs` lists them")
    if suite or (row is None and run.startswith("sha256:")):
        return _erase_suite(run, yes)
    return _erase_run(run, row, yes)


group = app.group("retention", "Set how long content is kept, and see who has read it.")


def _periods(retention: Retention) -> dict[str, int | None]:
    """Returns how many seconds each kind of content is kept for, or None if there is no limit."""
    return dict(retention) | {"suites": retention.suites or retention.runs}


def _shortens(before: Retention, after: Retention) -> bool:
    """Returns whether any kind of content would be kept for less time."""
    earlier = _periods(before)
    for name, seconds in _periods(after).items():
        limit = earlier[name]
        if seconds and (not limit or seconds < limit):
            return True
    return False


def _size_words(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MiB"


def _retention_outcome(api: Api, retention: Retention) -> Outcome:
    storage = api.retention.storage()
    lines: list[Line] = []
    for name, seconds in _periods(retention).items():
        period = f"for {duration_words(seconds)}" if seconds else "indefinitely"
        lines.append(f"  {name:<10}kept {period}")
    limit = f" of {_size_words(storage.limit_bytes)}" if storage.limit_bytes else ", with no limit"
    lines.append(f"  stored    {_size_words(storage.used_bytes)}{limit}")
    return Outcome(retention.model_dump() | {"storage": storage.model_dump()}, lines)


@group.command("show")
def show_retention() -> Outcome:
    """Show how long content is kept, and how much the team stores."""
    with open_api() as api:
        return _retention_outcome(api, api.retention.get())


@group.command("set")
def set_retention(
    evidence: Annotated[
        str | None, Option(metavar="TIME", help="How long to keep spans, such as 30d. `never` means never erase.")
    ] = None,
    runs: Annotated[str | None, Option(metavar="TIME", help="How long to keep all of a run's content.")] = None,
    suites: Annotated[
        str | None,
        Option(metavar="TIME", help="How long to keep an uploaded suite after its last use. By default, as --runs."),
    ] = None,
    yes: Yes = False,
) -> Outcome:
    """Erase content once it reaches a given age.

    This also applies to content that is already stored.
    """
    from evalledger_kernel.arguments import build_request
    from evalledger_schemas.retention import Retention

    given = {"evidence": evidence, "runs": runs, "suites": suites}
    changes = {name: parse_duration(text, f"--{name}") for name, text in given.items() if text}
    with open_api(writing=bool(changes)) as api:
        retention = api.retention.get()
        wanted = build_request(Retention, **dict(retention) | changes)
        if _shortens(retention, wanted):
            confirm_erasure("whatever is already older than that", yes)
        if changes:
            retention = api.retention.set(wanted)
        return _retention_outcome(api, retention)


@group.command("reads")
def list_reads(limit: Limit = 50) -> Outcome:
    """List who has read protected content, newest first."""
    # Names are a convenience: a caller who may not read them sees ids instead.
    names: dict[str | None, str | None] = {}
    evaluators: dict[tuple[str | None, int | None], str] = {}
    with open_api() as api:
        entries = fetch_first(limit, api.retention.reads)
        with suppress(NotAuthorisedError):
            names = {principal.id: principal.name for principal in fetch_all(api.team.principals)}
        with suppress(NotAuthorisedError):
            for pass_id in {entry.read.pass_id for entry in entries if entry.read.pass_id}:
                for number, stage in enumerate(api.passes.get(pass_id).stages):
                    evaluators[pass_id, number] = stage.evaluator.evaluator_id
    rows = []
    for entry in entries:
        read = entry.read
        if read.pass_id:
            evaluator = evaluators.get((read.pass_id, read.stage), f"stage {read.stage}")
            what = f"grading pass {short_id(read.pass_id)}, row {read.row}, {evaluator}"
        else:
            what = f"span {read.trace}/{read.span}"
        rows.append((to_minute(entry.time), names.get(read.by) or read.by or "operator", what))
    return Outcome({"reads": [entry.model_dump() for entry in entries]}, table(("WHEN (UTC)", "WHO", "WHAT"), rows))
