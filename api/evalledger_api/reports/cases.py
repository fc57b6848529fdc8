"""Describes a run's rows, and a comparison's changed cases, as reports list them."""

from collections.abc import Collection, Mapping, Sequence

from evalledger_api.reports.reader import ReportReader
from evalledger_api.reports.report import MAX_LISTED_CASES, CaseList, JunitOutcome, NamedCase, ReportItem
from evalledger_kernel.gate.run_data import OUTCOME
from evalledger_kernel.rows import public_name, row_state
from evalledger_schemas.api import RowView
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import CaseSummary, ChangedCase, Comparison
from evalledger_schemas.views import RunView

_CASE_COLUMNS = ("row", "passed", "scores", "cost_usd", "latency_ms")
ROW_COLUMNS = ["row", "variant", "trial", "scores", "cost_usd", "latency_ms"]
CHANGE_COLUMNS = [*(f"{role}_{column}" for role in ("baseline", "candidate") for column in _CASE_COLUMNS), "score"]

# How a test report shows each state of a row, and each change of a case. Any other is an error.
_ROW_OUTCOMES: dict[str, JunitOutcome] = {"passed": None, "failed": "failure"}
_CHANGE_OUTCOMES: dict[str, JunitOutcome] = {"improved": None, "appeared": None, "regressed": "failure"}
_OTHER_LOSSES = ("lost_score", "vanished", "edited")


def value_text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {one}" for name, one in value.items())
    return "" if value is None else str(value).lower()


def _row_scores(shown: RowView) -> str:
    names = shown.answer.score_names if shown.answer else {}
    scores: dict[str, object] = {names.get(key, key): one.value or "none" for key, one in shown.row.scores.items()}
    return value_text(scores | {one.name: one.value or one.state for one in shown.graded})


def row_item(shown: RowView, policy: Policy | None, quarantined: Collection[str]) -> ReportItem:
    row, state = shown.row, row_state(shown, policy)
    cost = row.cost_usd if row.cost_complete else None
    cells = [str(row.index), shown.answer.variant if shown.answer else "", str(row.trial), _row_scores(shown)]
    return ReportItem(
        f"{public_name(shown)} (row {row.index})",
        state,
        _ROW_OUTCOMES.get(state, "error"),
        [*cells, value_text(cost), value_text(row.latency_ms)],
        row.case in quarantined,
    )


def _name(key: str, index: int, shown: RowView | None) -> str:
    """Returns a case's name or, where that is its key, the key with its row."""
    name = public_name(shown) if shown else key
    return f"{name} (row {index})" if name == key else name


def _variant(view: RunView, shown: RowView | None) -> str:
    return shown.answer.variant if view.variants and shown and shown.answer else ""


def _state_words(state: str, is_quarantined: bool) -> str:
    return state.replace("_", " ") + (", quarantined" if is_quarantined else "")


def named_row(shown: RowView, view: RunView, policy: Policy | None, quarantined: Collection[str]) -> NamedCase:
    row = shown.row
    name = _name(row.case, row.index, shown) + (f" (trial {row.trial})" if row.trial > 1 else "")
    state = _state_words(row_state(shown, policy), row.case in quarantined)
    return NamedCase(name, state, _variant(view, shown), _row_scores(shown))


def _case_cells(summary: CaseSummary | None) -> list[str]:
    return [value_text(summary and getattr(summary, column)) for column in _CASE_COLUMNS]


def _score_changes(case: ChangedCase) -> str:
    before, after = (one.scores if one else {} for one in (case.baseline, case.candidate))
    changed = [name for name, mean in before.items() if case.candidate and after.get(name) != mean]
    return ", ".join(f"{name} {before[name]} → {after.get(name, 'none')}" for name in changed)


def regressed_rows(found: Comparison) -> set[int]:
    """Returns the candidate's row of each case that regressed."""
    return {case.candidate.row for case in found.cases if case.candidate and case.change == "regressed"}


class ChangedCases:
    """Describes the changed cases of a comparison. `quarantined` has the keys of the cases that are."""

    def __init__(self, reader: ReportReader, found: Comparison, view: RunView, quarantined: Collection[str]) -> None:
        self._reader = reader
        self._found = found
        self._view = view
        self._quarantined = quarantined

    def _named(self, cases: Sequence[ChangedCase]) -> list[tuple[ChangedCase, str, str]]:
        """Returns each case with its name and its variant. Only a case that vanished is looked up in the baseline."""
        old = self._labels(self._found.baseline.run_id, [one.baseline for one in cases if not one.candidate])
        new = self._labels(self._found.candidate.run_id, [one.candidate for one in cases])
        named = []
        for case in cases:
            summary, labels = (case.candidate, new) if case.candidate else (case.baseline, old)
            assert summary
            name, variant = labels.get(summary.row) or (_name(case.case, summary.row, None), "")
            named.append((case, name, variant))
        return named

    def _labels(self, run: str, summaries: Sequence[CaseSummary | None]) -> Mapping[int, tuple[str, str]]:
        answers = self._reader.readable_answers(run, [one.row for one in summaries if one])
        return {one.row.index: (_name(one.row.case, one.row.index, one), _variant(self._view, one)) for one in answers}

    def items(self, limit: int | None) -> list[ReportItem]:
        return [
            ReportItem(
                name,
                case.change,
                _CHANGE_OUTCOMES.get(case.change, "error"),
                [*_case_cells(case.baseline), *_case_cells(case.candidate), case.score or OUTCOME],
                case.case in self._quarantined,
            )
            for case, name, _ in self._named(self._found.cases[:limit])
        ]

    def _listed(self, heading: str, cases: Sequence[ChangedCase]) -> CaseList:
        named = [
            NamedCase(name, _state_words(case.change, case.case in self._quarantined), variant, _score_changes(case))
            for case, name, variant in self._named(cases[:MAX_LISTED_CASES])
        ]
        return CaseList(f"{heading} ({len(cases):,})", named, len(cases))

    def losses(self, against: str, fault_ranks: Mapping[int, int]) -> list[CaseList]:
        """Lists the cases that regressed, and those that can no longer be compared.

        `fault_ranks` has the rows that break a rule, which come first, by their rank. Quarantined cases come last.
        """

        def order(case: ChangedCase) -> tuple[bool, bool, int]:
            rank = fault_ranks.get(case.candidate.row) if case.candidate else None
            return case.case in self._quarantined, rank is None, rank or 0

        regressed = sorted((one for one in self._found.cases if one.change == "regressed"), key=order)
        lost = [one for one in self._found.cases if one.change in _OTHER_LOSSES]
        lists = ((f"Regressed against {against}", regressed), (f"No longer comparable with {against}", lost))
        return [self._listed(heading, cases) for heading, cases in lists if cases]
