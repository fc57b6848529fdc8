"""The `compare` command, which shows what changed between two runs, or two variants of one."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from evalledger._backend.connection import open_runs
from evalledger._cli.bundle_output import with_signers
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import STYLES, labelled, quarantine_line
from evalledger._cli.options import Csv, Gate, Html, Junit, Key, Markdown, Trust, report_files
from evalledger._cli.outcome import VERDICT_EXITS, Outcome
from evalledger._cli.terminal import Line, clip
from evalledger_schemas.errors import BadInputError, NotAuthorisedError

if TYPE_CHECKING:
    from evalledger_schemas.api import RowView
    from evalledger_schemas.operations.public import Api
    from evalledger_schemas.releases import ChangedCase, Comparison

app = CommandSet()

_CHANGE_STYLES = {"regressed": "red", "improved": "green", "appeared": ""}


def _read_answer(api: Api, run: str, row: int) -> RowView | None:
    """Returns a row with its answer, or None if the caller may not read it."""
    try:
        return api.runs.answer(run, row)
    except NotAuthorisedError:
        return None


def _case_label(api: Api, comparison: Comparison, case: ChangedCase) -> str | None:
    """Returns the case's label, or None if the caller may not read it."""
    run = comparison.candidate if case.candidate else comparison.baseline
    result = case.candidate or case.baseline
    shown = _read_answer(api, run.run_id, result.row) if result else None
    return shown.answer.label if shown and shown.answer else None


def _case_line(case: ChangedCase, label: str | None) -> Line:
    changes = []
    if case.baseline and case.candidate:
        before, after = (
            result.scores | {"cost ($)": result.cost_usd, "latency (ms)": result.latency_ms}
            for result in (case.baseline, case.candidate)
        )
        changes = [
            f"{name} {value} to {after.get(name, 'none')}"
            for name, value in before.items()
            if value not in (None, after.get(name))
        ]
    change = (f"{case.change.replace('_', ' '):<11}", _CHANGE_STYLES.get(case.change, "yellow"))
    name = (clip(label or case.case, 80), "bold")
    mark = ("  quarantined" if case.quarantined else "", "yellow")
    return ["  ", change, name, mark, (f"  {clip(', '.join(changes), 160)}", "dim")]


def _score_words(score: str | None) -> str:
    return f"the score `{score}`" if score else "each case's own pass or fail"


def _summary_lines(comparison: Comparison, variant_labels: Mapping[str, str]) -> list[Line]:
    from evalledger_kernel.gate.messages import comparison_breakdown, comparison_summary

    verdict = comparison.gate.verdict
    scores = " and ".join(_score_words(one.score) for one in comparison.scores)
    compared = "variants" if comparison.candidate.variant else "runs"
    lines: list[Line] = [[(verdict.upper(), STYLES[verdict]), f"  compared the two {compared} on {scores}"]]
    for reason, message in zip(comparison.gate.reasons, comparison.messages, strict=True):
        lines.append(labelled(reason.effect, STYLES[reason.effect], f": {message}"))
    lines += map(quarantine_line, comparison.quarantined)
    lines.append("")
    if len(comparison.scores) > 1:
        lines.append(f"  These figures use {_score_words(comparison.score)}, unless a line names another score.")
    lines += [f"  {name:<11}{words}" for name, words in comparison_summary(comparison).items()]
    lines += [f"  {name}  {words}" for name, words in comparison_breakdown(comparison, variant_labels)]
    return lines


@app.command("compare")
def compare(
    baseline: Annotated[str, Argument(metavar="BASELINE", help="The run to compare against, or its bundle.")],
    candidate: Annotated[
        str | None, Argument(metavar="CANDIDATE", help="The run to judge, or its bundle. Omit it with --variants.")
    ] = None,
    variants: Annotated[
        tuple[str, str] | None,
        Option(metavar="A B", help="Judge one run's variant B against A. Give a label, a part of one, or a key."),
    ] = None,
    gate: Gate = None,
    score: Annotated[
        str | None, Option(metavar="NAME", help="Compare only this score. `outcome` is each row's own pass or fail.")
    ] = None,
    limit: Annotated[int, Option(metavar="N", min=0, max=1_000, help="List at most this many cases.")] = 50,
    junit: Junit = None,
    markdown: Markdown = None,
    csv: Csv = None,
    html: Html = None,
    keys: Key = None,
    trust: Trust = None,
) -> Outcome:
    """Compare two runs, or two variants of one run, case by case, and show what changed.

    Nothing is recorded. Without --gate, it uses the candidate's policy if that has a rule about the baseline.
    Otherwise it allows no regression in any score that the policy reads.
    """
    from evalledger._backend import reports
    from evalledger_host.workflows.definition_files import read_policy
    from evalledger_kernel.gate.messages import score_names, with_score_names
    from evalledger_kernel.paging import all_items

    if (candidate is None) == (variants is None):
        raise BadInputError("usage", "give two runs, or one run and --variants A B")
    policy = read_policy(gate) if gate else None
    with open_runs([baseline] if candidate is None else [baseline, candidate], keys, trust) as opened:
        api, baseline, candidate = opened.api, opened.runs[0], opened.runs[-1]
        request = {
            "baseline": baseline,
            "candidate": candidate,
            "variants": list(variants) if variants else None,
            "policy": policy,
            "score": score,
            "limit": limit,
        }
        comparison = api.comparisons.compare(request)
        labels = [_case_label(api, comparison, case) for case in comparison.cases]
        names = score_names(comparison, partial(all_items, api.runs.rows), partial(_read_answer, api))
        variant_labels = reports.labels_of_variants(api, api.runs.get(candidate)) if comparison.variants else {}
        reports.write_report_files(
            report_files(junit, markdown, csv, html), lambda kind: api.reports.of_comparison(request, kind)
        )
    data = comparison.model_dump()
    data["gate"]["messages"] = data.pop("messages")
    if quarantined := data.pop("quarantined"):
        data["gate"]["quarantined"] = quarantined
    data["cases"] = [case | {"label": label} for case, label in zip(data["cases"], labels, strict=True)]
    named = with_score_names(comparison, names)
    lines = _summary_lines(named, variant_labels)
    if comparison.cases:
        lines.append("")
        lines += [_case_line(case, label) for case, label in zip(named.cases, labels, strict=True)]
    if sum(comparison.counts.values()) > len(comparison.cases):
        lines.append("  ... and more; raise --limit, or write them all with --csv")
    return with_signers(Outcome(data, lines, VERDICT_EXITS[comparison.gate.verdict]), opened)
