"""What a report says of a run, or of a comparison. Without content permission, a case goes by its key."""

from collections import defaultdict

from evalledger_api.operations.comparing import Comparing
from evalledger_api.operations.gates import Gates
from evalledger_api.operations.ledger import Caller
from evalledger_api.operations.passes import Passes
from evalledger_api.operations.runs import Runs, with_answers
from evalledger_api.reports.formats import WRITERS, Item, Sheet
from evalledger_kernel.gate.words import comparison_facts, cost_words, explain
from evalledger_kernel.paging import every
from evalledger_kernel.permissions import SEE_CONTENT
from evalledger_projections import rows
from evalledger_schemas.api import MAX_PAGE_ITEMS, RowView
from evalledger_schemas.grading import ExecutionView
from evalledger_schemas.releases import CaseSide, ComparisonRequest, ReportFormat

_SIDE_COLUMNS = ("row", "passed", "scores", "cost_usd", "latency_ms")


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {one}" for name, one in value.items())
    return "" if value is None else str(value).lower()


def _name(shown: RowView) -> str:
    return shown.answer.label if shown.answer else shown.row.case


def _row_item(shown: RowView, graded: list[ExecutionView], stages: int) -> Item:
    row, names = shown.row, shown.answer.score_names if shown.answer else {}
    scores: dict[str, object] = {names.get(name, name): score.value or "none" for name, score in row.scores.items()}
    scores |= {one.evaluator.score.name: one.value or one.code or one.state for one in graded}
    results = [{"passed": True, "failed": False}.get(row.outcome)] * (row.outcome != "unscored" or not stages)
    results += [*(one.passed for one in graded), *[None] * (stages - len(graded))]
    state = (
        "failed"
        if False in results
        else "passed"
        if all(results)
        else "errored"
        if row.outcome == "errored"
        else "unscored"
    )
    cost = row.cost_usd if row.cost_complete else None
    cells = [str(row.index), shown.answer.variant if shown.answer else "", str(row.trial), _text(scores)]
    name = _name(shown) + f" (row {row.index})"
    return Item(
        name,
        state,
        None if state == "passed" else "failure" if state == "failed" else "error",
        [*cells, _text(cost), _text(row.latency_ms)],
    )


def _side_cells(side: CaseSide | None) -> list[str]:
    return [_text(side and getattr(side, column)) for column in _SIDE_COLUMNS]


class Reports:
    def __init__(self, caller: Caller, runs: Runs, passes: Passes, gates: Gates, comparing: Comparing) -> None:
        self._caller, self._runs, self._passes, self._gates, self._comparing = caller, runs, passes, gates, comparing
        self._may_read = caller.permissions.issuperset(SEE_CONTENT)

    def of_run(self, run: str, kind: ReportFormat, *, decision: str | None = None) -> bytes:
        """Under its latest decision, unless one is named."""
        view = self._runs.get(run)
        gate, policy, pass_id = view.gate, None, view.selected_pass
        facts = {"run": view.run_id, "status": view.status, "rows": _text(view.counts.model_dump(exclude_none=True))}
        facts["cost"] = cost_words(view.cost)
        if view.sealed:
            decided = self._gates.find(view.run_id, decision)
            gate, policy, pass_id = self._gates.verdict_of(decided), decided.policy, decided.passes.get(view.run_id)
            standing = self._gates.standing_of(decided)
            facts["decision"] = (
                "authoritative" if standing.authoritative else "advisory" if standing.governed else "ungoverned"
            )
            facts |= {"baseline": decided.baseline} if decided.baseline else {}
        graded, stages = defaultdict(list), len(self._passes.get(pass_id).stages) if pass_id else 0
        for execution in every(self._passes.executions, pass_id, limit=MAX_PAGE_ITEMS) if pass_id else ():
            graded[execution.row].append(execution)
        listed = every(self._runs.rows, view.run_id, answers=self._may_read, limit=MAX_PAGE_ITEMS)
        items = [_row_item(shown, graded[shown.row.index], stages) for shown in listed]
        items += [Item(f"{view.counts.missing} planned rows", "missing", "error", [])] * bool(view.counts.missing)
        reasons = [explain(reason, policy if self._may_read else None) for reason in gate.reasons]
        columns = ["row", "variant", "trial", "scores", "cost_usd", "latency_ms"]
        return WRITERS[kind][1](Sheet(view.name, gate.verdict, reasons, facts, columns, items)).encode()

    def _labels(self, run: str, indices: list[int]) -> dict[int, str]:
        with self._caller.ledger.database.reading() as sql:
            left = list(rows.by_index(sql, self._caller.team, run, indices if self._may_read else []).values())
        labels: dict[int, str] = {}
        while len(labels) < len(left):
            labels |= {one.row.index: _name(one) for one in with_answers(self._caller, run, left[len(labels) :])}
        return labels

    def of_comparison(self, asked: ComparisonRequest, kind: ReportFormat) -> bytes:
        found = self._comparing.compare(asked, every_case=True)
        old = self._labels(
            asked.baseline, [one.baseline.row for one in found.cases if one.baseline and not one.candidate]
        )
        new = self._labels(asked.candidate, [one.candidate.row for one in found.cases if one.candidate])
        items = [
            Item(
                (new.get(one.candidate.row) if one.candidate else one.baseline and old.get(one.baseline.row))
                or one.case,
                one.change,
                "failure" if one.change == "regressed" else None if one.change in ("improved", "appeared") else "error",
                [*_side_cells(one.baseline), *_side_cells(one.candidate)],
            )
            for one in found.cases
        ]
        columns = [f"{side}_{column}" for side in ("baseline", "candidate") for column in _SIDE_COLUMNS]
        title = f"{self._runs.get(asked.candidate).name} against its baseline"
        return WRITERS[kind][1](
            Sheet(title, found.gate.verdict, found.messages, comparison_facts(found), columns, items)
        ).encode()
