"""A run, for people and as JSON."""

import json
from typing import Any

from evalledger._cli.outcome import Line
from evalledger._cli.reasons import explain
from evalledger._cli.terminal import clip
from evalledger._local.reports import RunReport, ShownRow
from evalledger_schemas.policy import Policy
from evalledger_schemas.views import Cost, Counts, RunView

SHORT_ID = 12
STYLES = {
    "pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow",
    "passed": "green", "failed": "red", "errored": "yellow", "unscored": "yellow",
}  # fmt: skip


def labelled(label: str, style: str, text: str) -> Line:
    return ["  ", (label, style), text]


def cost_words(cost: Cost) -> str:
    return {"complete": "${}", "partial": "at least ${}", "unknown": "unknown"}[cost.coverage].format(cost.known_usd)


def _counts_words(counts: Counts) -> str:
    others = [f"{count:,} {name}" for name, count in counts if count and name not in ("planned", "passed")]
    planned = "an unknown number" if counts.planned is None else f"{counts.planned:,}"
    return f"{', '.join([f'{counts.passed:,} passed', *others])}, of {planned} planned"


def view_data(view: RunView, policy: Policy | None) -> dict[str, Any]:
    """`gate.reasons` is exactly what was signed; `gate.messages` has the same in words."""
    data = view.model_dump()
    data["gate"]["messages"] = [explain(reason, policy) for reason in view.gate.reasons]
    return data


def report_data(report: RunReport) -> dict[str, Any]:
    rows = [shown.row.model_dump() | {"label": shown.answer.label if shown.answer else None} for shown in report.rows]
    return view_data(report.view, report.policy) | {"rows": rows}


def view_lines(view: RunView, policy: Policy | None) -> list[Line]:
    verdict = view.gate.verdict
    how = {"sandbox": "executed in a sandbox", "none": "executed without a sandbox", None: "not started"}
    return [
        [(verdict.upper(), STYLES[verdict]), "  ", (view.name, "bold"), f"  run {view.run_id[:SHORT_ID]}"],
        *(
            labelled(reason.effect, STYLES[reason.effect], f": {explain(reason, policy)}")
            for reason in view.gate.reasons
        ),
        "",
        f"  rows     {_counts_words(view.counts)}",
        f"  attempt  {view.status}{f' ({view.cause})' if view.cause else ''}, "
        + ("imported" if view.origin == "imported" else how[view.isolation]),
        f"  cost     {cost_words(view.cost)}",
    ]


def _as_text(value: Any) -> str:
    return clip(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 100)


def _row_lines(shown: ShownRow, several_variants: bool) -> list[Line]:
    row, answer = shown.row, shown.answer
    title: list[str | tuple[str, str]] = ["  ", (f"{row.outcome:<9}", STYLES[row.outcome])]
    if answer is None:
        return [[*title, row.case], f"{'':11}{shown.unavailable}"]
    notes = [
        *([clip(answer.variant, 60)] if several_variants else []),
        *([f"trial {row.trial}"] * (row.trial > 1)),
    ]
    lines: list[Line] = [
        [*title, (clip(answer.label, 80), "bold"), (f"  ({', '.join(notes)})" if notes else "", "dim")]
    ]
    if row.outcome != "passed":
        # Promptfoo's expectation is its list of assertions, of which the detail says more.
        expected = None if isinstance(answer.expected_output, list) and answer.detail else answer.expected_output
        detail = None if answer.detail == answer.output else answer.detail
        fields = {"input": answer.input, "output": answer.output, "expected": expected, "detail": detail}
        lines += [["", (f"{'':11}{name:<9}", "dim"), _as_text(value)] for name, value in fields.items() if value]
    return lines


def report_lines(report: RunReport, with_passed: bool = False) -> list[Line]:
    view, counts = report.view, report.view.counts
    lines = view_lines(view, report.policy)
    several_variants = len({shown.row.variant for shown in report.rows}) > 1
    if report.rows:
        lines += ["", *(line for shown in report.rows for line in _row_lines(shown, several_variants))]
    listed = counts.failed + counts.errored + counts.unscored + (counts.passed if with_passed else 0)
    if listed > len(report.rows):
        lines.append(f"  ... and {listed - len(report.rows):,} more")
    return lines
