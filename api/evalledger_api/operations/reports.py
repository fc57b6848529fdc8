"""Gathers what a report says of a run or of a comparison. Nothing drawn from evidence is in a report.

An unnamed case goes by its key and its row, and so does any case for a caller without content permission.
"""

from functools import cached_property, partial
from itertools import islice

from evalledger_api.operations.comparisons import ComparisonsHandler
from evalledger_api.operations.gates import GatesHandler
from evalledger_api.operations.handler import Handler
from evalledger_api.operations.runs import RunsHandler, with_answers
from evalledger_api.report_formats import JunitOutcome, Report, ReportItem, write_report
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
from evalledger_kernel.paging import all_items
from evalledger_kernel.rows import public_name, row_state
from evalledger_projections import rows
from evalledger_schemas.api import MAX_PAGE_ITEMS, RowView
from evalledger_schemas.operations.releases import ReportsApi
from evalledger_schemas.permissions import SEE_CONTENT
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import CaseSummary, ChangedCase, ComparisonRequest, DecisionAuthority, ReportFormat
from evalledger_schemas.views import RunView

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


class ReportsHandler(Handler):
    group = ReportsApi

    @cached_property
    def _runs(self) -> RunsHandler:
        return RunsHandler(self._caller)

    def _row_items(self, view: RunView, pass_id: str | None, policy: Policy | None) -> list[ReportItem]:
        items: list[ReportItem] = []
        listed = all_items(self._runs.rows, view.run_id, answers=self._may(SEE_CONTENT), limit=MAX_PAGE_ITEMS)
        while batch := list(islice(listed, MAX_PAGE_ITEMS)):
            graded = self._runs.with_grades(view.run_id, pass_id, batch) if pass_id else batch
            items += [_row_item(shown, policy) for shown in graded]
        if view.counts.missing:
            items.append(ReportItem(f"{view.counts.missing} planned rows", "missing", "error", []))
        return items

    def of_run(self, run: str, kind: ReportFormat, *, decision: str | None) -> bytes:
        """Reports the run's current verdict, unless one of its decisions is named."""
        view = self._run(run)
        gate, policy, pass_id = view.gate, None, view.selected_pass
        facts = {"run": view.run_id, "status": view.status, "rows": _text(view.counts.model_dump(exclude_none=True))}
        facts["cost"] = cost_text(view.cost)
        if view.sealed:
            gates = GatesHandler(self._caller)
            decided = gates.find(view.run_id, decision)
            gate = gates.verdict_of(decided) if decision else view.gate
            policy, pass_id = decided.policy, decided.passes.get(view.run_id)
            facts["decision"] = _authority_word(gates.authority_of(decided))
            facts["policy"] = f"{policy.name} ({decided.body.policy})"
            if pass_id:
                facts["grading pass"] = pass_id
            if decided.baseline:
                facts["baseline"] = decided.baseline
        labels = self._runs.variant_labels(view)
        shown_policy = policy if self._may(SEE_CONTENT) else None
        variants = [
            (f"variant {variant_name(one.variant, labels)}", variant_summary(one, gate, shown_policy))
            for one in view.variants
        ]
        reasons = [explain(reason, shown_policy, labels) for reason in gate.reasons]
        columns = ["row", "variant", "trial", "scores", "cost_usd", "latency_ms"]
        items = self._row_items(view, pass_id, policy)
        return write_report(kind, Report(view.name, gate.verdict, reasons, facts, variants, columns, items))

    def _case_names(self, run: str, indices: list[int]) -> dict[int, str]:
        """Returns the names of these rows' cases, or none for a caller without content permission."""
        left = list(self._query(rows.by_index, run, indices if self._may(SEE_CONTENT) else []).values())
        labels: dict[int, str] = {}
        while len(labels) < len(left):
            labels |= {one.row.index: public_name(one) for one in with_answers(self._caller, run, left[len(labels) :])}
        return labels

    def _readable_answer(self, run: str, row: int) -> RowView | None:
        return self._runs.answer(run, row) if self._may(SEE_CONTENT) else None

    def of_comparison(self, asked: ComparisonRequest, kind: ReportFormat) -> bytes:
        found = ComparisonsHandler(self._caller).compare(asked, every_case=True)
        rows_of = partial(all_items, self._runs.rows, answers=False, limit=MAX_PAGE_ITEMS)
        found = with_score_names(found, score_names(found, rows_of, self._readable_answer))
        old = self._case_names(
            asked.baseline, [one.baseline.row for one in found.cases if one.baseline and not one.candidate]
        )
        new = self._case_names(asked.candidate, [one.candidate.row for one in found.cases if one.candidate])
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
        candidate = self._run(asked.candidate)
        facts = {"score": found.score or OUTCOME} | comparison_summary(found)
        parts = comparison_breakdown(found, self._runs.variant_labels(candidate))
        title = f"{candidate.name} against its baseline"
        return write_report(kind, Report(title, found.gate.verdict, found.messages, facts, parts, columns, items))
