"""The `label` commands, with which people review answers."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from evalledger._backend.connection import fetch_all, fetch_first, full_run_id, open_api
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import field_lines, next_step, short_id, table, to_minute
from evalledger._cli.options import Limit, Row, Run
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import Line, clip

if TYPE_CHECKING:
    from evalledger_schemas.operations.labels import ReviewProgress
    from evalledger_schemas.releases import LabelView

app = CommandSet()
group = app.group("label", "Review answers by hand, and label them.")

_ANSWER_CHARS = 2_000

Score = Annotated[str, Option(metavar="NAME", help="The score to label. `outcome` is the row's own pass or fail.")]


def _score_option(score: str) -> str:
    return "" if score == "outcome" else f" --score {shlex.quote(score)}"


def _awaited_lines(progress: ReviewProgress) -> list[Line]:
    """Returns a line for each set of cases in which the gate needs more labels."""
    return [
        f"The gate waits for labels of `{score.name}`{f', {quota.cases}' if quota.cases else ''}: "
        f"{quota.remaining:,} more ({quota.labelled:,} of {quota.needed:,})."
        for score in progress.awaited
        for quota in score.unmet
    ]


@group.command("queue")
def list_unlabelled(
    run: Run = "latest",
    score: Score = "outcome",
    limit: Limit = 10,
    mine: Annotated[bool, Option("--mine", help="Also list the answers that only other people have labelled.")] = False,
) -> Outcome:
    """List the unlabelled answers, worst first.

    It also says how many labels the gate still needs.
    """
    with open_api() as api:
        run = full_run_id(api, run)
        rows = fetch_first(limit, api.labels.queue, run, score=score, unlabelled_by="me" if mine else "anyone")
        progress = api.labels.progress(run)
    data = {"rows": [shown.model_dump() for shown in rows], "progress": progress.model_dump()}
    lines: list[Line] = [] if rows else ["Every answer has your label." if mine else "Every answer has a label."]
    for shown in rows:
        answer = shown.answer
        title = answer.label if answer else shown.unavailable or ""
        lines.append([f"  row {shown.row.index:<5}", (clip(title, 80), "bold")])
        if answer:
            fields = {"input": answer.input, "output": answer.output, "expected": answer.expected_output}
            lines += field_lines(fields, _ANSWER_CHARS)
    steps = [f"label add {short_id(run)} VALUE --row N{_score_option(score)}"] if rows else []
    steps += [f"label queue {short_id(run)}{_score_option(one.name)}" for one in progress.awaited if one.name != score]
    if not steps or (progress.has_unread_labels and not progress.awaited):
        steps.append(f"gate {short_id(run)}")
    return Outcome(data, [*lines, *_awaited_lines(progress), *next_step(*steps)])


def _label_table(labels: list[LabelView]) -> list[Line]:
    rows = [
        (
            to_minute(label.time),
            label.by or "operator",
            str(label.row),
            ("passed" if label.passed else "failed") + (", replaced" if label.replaced else ""),
            clip(f"{label.score} = {label.word or label.value}  {label.comment or ''}", 200),
        )
        for label in labels
    ]
    return table(("WHEN (UTC)", "WHO", "ROW", "RESULT", "LABEL"), rows)


@group.command("add")
def add_label(
    run: Run,
    value: Annotated[str, Argument(metavar="VALUE", help="`pass`, `fail`, a number or a category.")],
    row: Row,
    score: Score = "outcome",
    comment: Annotated[str | None, Option(metavar="TEXT", help="Why you gave this label.")] = None,
) -> Outcome:
    """Label one answer. Its recorded scores do not change."""
    with open_api(writing=True) as api:
        label = api.labels.add(full_run_id(api, run), {"row": row, "score": score, "value": value, "comment": comment})
    return Outcome(label.model_dump(), _label_table([label]))


@group.command("list")
def list_labels(run: Run = "latest") -> Outcome:
    """List a run's labels."""
    with open_api() as api:
        labels = fetch_all(api.labels.page, run)
    return Outcome({"labels": [label.model_dump() for label in labels]}, _label_table(labels))


@group.command("define")
def define_score(
    file: Annotated[Path, Argument(metavar="FILE", help="The definition, written like an evaluator's `score`.")],
) -> Outcome:
    """Define a score that people can give."""
    from evalledger_host.workflows.definition_files import read_score

    score = read_score(file)
    with open_api(writing=True) as api:
        api.labels.define(score)
    return Outcome(score.model_dump(), [f"People can now give the score `{score.name}`."])
