"""Gathers what a report says of a run or of a comparison. Nothing drawn from evidence is in a report.

An unnamed case goes by its key and its row, and so does any case for a caller without content permission.
"""

from evalledger_api.reports.formats import JunitOutcome, Report, ReportItem, write_report
from evalledger_api.reports.reader import ReportReader
from evalledger_kernel.gate.messages import (
    comparison_breakdown,
    comparison_summary,
    cost_text,
    explain,
    score_names,
    variant_name,
    variant_summary,
    with_score_names,
)
from evalledger_kernel.gate.run_data import OUTCOME
from evalledger_kernel.rows import public_name, row_state
from evalledger_schemas.api import RowView
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import CaseSummary, ChangedCase, ComparisonRequest, DecisionAuthority, ReportFormat

_CASE_COLUMNS = ("row", "passed", "scores", "cost_usd", "latency_ms")
# How a test report shows each state of a row, and each change of a case. Any other is an error.
_ROW_OUTCOMES: dict[str, JunitOutcome] = {"passed": None, "failed": "failure"}
_CHANGE_OUTCOMES: dict[str, JunitOutcome] = {"improved": None, "appeared": None, "regressed": "failure"}


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {one}" for name, one in value.items())
    return "" if value is None else str(value).lower()


def _authority_word(authority: DecisionAuthority) -> str:
    if authority.authoritative:
        return "authoritative"
    return "advisory" if authority.governed else "ungoverned"


def _row_item(shown: RowView, policy: Policy | None) -> ReportItem:
    row, names = shown.row, shown.answer.score_names if shown.answer else {}
    scores: dict[str, object] = {names.get(name, name): score.value or "none" for name, score in row.scores.items()}
    scores |= {one.name: one.value or one.state for one in shown.graded}
    state = row_state(shown, policy)
    cost = row.cost_usd if row.cost_complete else None
    cells = [str(row.index), shown.answer.variant if shown.answer else "", str(row.trial), _text(scores)]
    return ReportItem(
        f"{public_name(shown)} (row {row.index})",
        state,
        _ROW_OUTCOMES.get(state, "error"),
        [*cells, _text(cost), _text(row.latency_ms)],
    )


def _case_cells(summary: CaseSummary | None) -> list[str]:
    return [_text(summary and getattr(summary, column)) for column in _CASE_COLUMNS]


def _case_name(case: ChangedCase, baseline_names: dict[int, str], candidate_names: dict[int, str]) -> str:
    summary, names = (case.candidate, candidate_names) if case.candidate else (case.baseline, baseline_names)
    assert summary
    name = names.get(summary.row, case.case)
    return f"{name} (row {summary.row})" if name == case.case else name


def report_run(reader: ReportReader, run: str, kind: ReportFormat, decision: str | None = None) -> bytes:
    """Reports the run's current verdict, unless one of its decisions is named."""
    view = reader.api.runs.get(run)
    gate, policy, pass_id = view.gate, None, view.selected_pass
    facts = {"run": view.run_id, "status": view.status, "rows": _text(view.counts.model_dump(exclude_none=True))}
    facts["cost"] = cost_text(view.cost)
    if view.sealed:
        decided, authority = reader.decision(view, decision)
        gate = decided.gate if decision else view.gate
        policy, pass_id = reader.policy(decided.decision_id), decided.pass_id
        if authority:
            facts["decision"] = _authority_word(authority)
        facts["policy"] = f"{policy.name} ({decided.policy})"
        if pass_id:
            facts["grading pass"] = pass_id
        if decided.baseline:
            facts["baseline"] = decided.baseline
    labels = reader.variant_labels(view)
    shown_policy = policy if reader.with_content else None
    variants = [
        (f"variant {variant_name(one.variant, labels)}", variant_summary(one, gate, shown_policy))
        for one in view.variants
    ]
    reasons = [explain(reason, shown_policy, labels) for reason in gate.reasons]
    columns = ["row", "variant", "trial", "scores", "cost_usd", "latency_ms"]
    items = [_row_item(shown, policy) for shown in reader.rows(view.run_id, pass_id, answers=True)]
    if view.counts.missing:
        items.append(ReportItem(f"{view.counts.missing} planned rows", "missing", "error", []))
    return write_report(kind, Report(view.name, gate.verdict, reasons, facts, variants, columns, items))


def report_comparison(reader: ReportReader, asked: ComparisonRequest, kind: ReportFormat) -> bytes:
    """Reports a comparison, with every case that changed."""
    found = reader.compare(asked)
    found = with_score_names(found, score_names(found, reader.rows, reader.answer))
    old = reader.case_names(
        asked.baseline, [one.baseline.row for one in found.cases if one.baseline and not one.candidate]
    )
    new = reader.case_names(asked.candidate, [one.candidate.row for one in found.cases if one.candidate])
    items = [
        ReportItem(
            _case_name(one, old, new),
            one.change,
            _CHANGE_OUTCOMES.get(one.change, "error"),
            [*_case_cells(one.baseline), *_case_cells(one.candidate), one.score or OUTCOME],
        )
        for one in found.cases
    ]
    columns = [*(f"{role}_{column}" for role in ("baseline", "candidate") for column in _CASE_COLUMNS), "score"]
    candidate = reader.api.runs.get(asked.candidate)
    facts = {"score": found.score or OUTCOME} | comparison_summary(found)
    parts = comparison_breakdown(found, reader.variant_labels(candidate))
    title = f"{candidate.name} against its baseline"
    return write_report(kind, Report(title, found.gate.verdict, found.messages, facts, parts, columns, items))
