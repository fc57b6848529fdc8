"""`label`."""

from itertools import islice
from pathlib import Path

from evalledger._backend.connect import open_api
from evalledger._cli.commands.acting import whole_id
from evalledger._cli.outcome import Line, Outcome
from evalledger._cli.table import minute, table
from evalledger._cli.terminal import clip
from evalledger._cli.words import SHORT_ID, field_lines
from evalledger._client.asking import valid
from evalledger_host.workflows.grading_files import read_score
from evalledger_kernel.paging import every
from evalledger_schemas.api import MAX_PAGE_ITEMS
from evalledger_schemas.releases import LabelView, NewLabel

_ANSWER_CHARS = 2_000


def queue(reference: str, score: str, limit: int) -> Outcome:
    with open_api() as api:
        run = whole_id(api, reference)
        found = list(islice(every(api.labels.queue, run, score=score, limit=min(limit, MAX_PAGE_ITEMS)), limit))
    lines: list[Line] = []
    for one in found:
        lines.append(
            [f"  row {one.row.index:<5}", (clip(one.answer.label if one.answer else one.unavailable or "", 80), "bold")]
        )
        if answer := one.answer:
            lines += field_lines(
                {"input": answer.input, "output": answer.output, "expected": answer.expected_output}, _ANSWER_CHARS
            )
    following = f"label add {run[:SHORT_ID]} VALUE --row N" if found else f"gate {run[:SHORT_ID]}"
    return Outcome(
        {"rows": [one.model_dump() for one in found]},
        [*(lines or ["Every answer has a label."]), "", f"Next: evalledger {following}"],
    )


def _table(labels: list[LabelView]) -> list[Line]:
    rows = [
        (
            minute(one.time),
            one.by or "operator",
            str(one.row),
            "passed" if one.passed else "failed",
            clip(f"{one.score} {one.value}  {one.comment or ''}", 200),
        )
        for one in labels
    ]
    return table(("WHEN (UTC)", "WHO", "ROW", "RESULT", "LABEL"), rows)


def add(reference: str, row: int, score: str, value: str, comment: str | None) -> Outcome:
    with open_api(writing=True) as api:
        made = api.labels.add(
            whole_id(api, reference), valid(NewLabel, row=row, score=score, value=value, comment=comment)
        )
    return Outcome(made.model_dump(), _table([made]))


def list_labels(reference: str) -> Outcome:
    with open_api() as api:
        labels = list(every(api.labels.page, reference))
    return Outcome({"labels": [one.model_dump() for one in labels]}, _table(labels))


def define(file: Path) -> Outcome:
    score = read_score(file)
    with open_api(writing=True) as api:
        api.labels.define(score)
    return Outcome(score.model_dump(), [f"People can now give the score `{score.name}`."])
