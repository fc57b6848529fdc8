"""Pairs the variants and cases of a run with those of its baseline.

A case's trials are made one outcome first, so they never count as more cases.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import NamedTuple

from evalledger_kernel.gate.methods import VARIANT_METHOD
from evalledger_kernel.gate.pass_scores import NOT_APPLICABLE, GradedColumn
from evalledger_kernel.gate.run_data import RunData
from evalledger_kernel.gate.tally import PASSED, CompactRow, Trials
from evalledger_kernel.rows import key_of_name, score_in
from evalledger_kernel.tags import tag_fingerprint, tags_differ
from evalledger_schemas.releases import CaseChange
from evalledger_schemas.rows import VariantParts

# What may have stayed the same, tried in this order: the model, the prompt, or neither.
_SHARED: tuple[Callable[[VariantParts], str], ...] = (
    lambda parts: parts.model,
    lambda parts: parts.prompt,
    lambda parts: "",
)


class CaseResult(NamedTuple):
    """How one case came out in one run. `results` are its trials', less any that the policy excludes.

    `graded` has the score's values, where a grading pass gave it. `sliced` has the fingerprints of the tags
    that the policy slices by.
    """

    rows: list[CompactRow]
    results: list[bool | None]
    passed: bool | None
    graded: GradedColumn | None = None
    sliced: frozenset[str] = frozenset()


class Pair(NamedTuple):
    """One case in the baseline and in the candidate. It is None in a run that lacks it."""

    baseline: CaseResult | None
    candidate: CaseResult | None
    is_edited: bool = False

    @property
    def first_row(self) -> CompactRow:
        """The candidate's first trial or, of a case that has vanished, the baseline's."""
        case = self.candidate or self.baseline
        assert case
        return case.rows[0]

    @property
    def change(self) -> CaseChange | None:
        """How the case changed, or None if there is nothing to report."""
        if not (self.baseline and self.candidate):
            return "vanished" if self.baseline else "appeared"
        if self.is_edited:
            return "edited"
        before, after = self.baseline.passed, self.candidate.passed
        if before is None or before == after:
            return None
        return "lost_score" if after is None else "improved" if after else "regressed"


def cases_of(data: RunData, score: str | None, outcome_of: Callable[[Trials], bool | None]) -> Iterator[CaseResult]:
    """Yields a run's cases with their results in one score. `outcome_of` makes a case's trials one outcome."""
    column = data.column(score)
    key = key_of_name(score or "")
    sliced = frozenset(map(tag_fingerprint, data.policy.tag_keys))
    excludes = data.policy.not_applicable == "exclude"

    def case(rows: list[CompactRow]) -> CaseResult:
        if column:
            values = [column.values[row.row_index] if row.row_index < len(column.values) else None for row in rows]
            values = [value for value in values if not (excludes and value == NOT_APPLICABLE)]
            results = [
                None if value is None or value == NOT_APPLICABLE else column.scale.passes(value) for value in values
            ]
        elif score:
            scores = (score_in(row.scores, score, key) for row in rows)
            results = [found.passed if found else None for found in scores]
        else:
            results = [PASSED.get(row.outcome) for row in rows]
        trials = Trials(results.count(True), results.count(False), results.count(None))
        return CaseResult(rows, results, outcome_of(trials) if results else None, column, sliced)

    trials: list[CompactRow] = []
    for row in data.rows:
        if row.trial == 1 and trials:
            yield case(trials)
            trials = []
        trials.append(row)
    if trials:
        yield case(trials)


def _grouped(variants: Mapping[str, VariantParts], shared: Callable[[VariantParts], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for key in sorted(variants, key=lambda key: variants[key].position or 0):
        groups[shared(variants[key])].append(key)
    return groups


def match_variants(
    baseline: Mapping[str, VariantParts | None], candidate: Mapping[str, VariantParts | None]
) -> dict[str, str]:
    """Returns, for each of the candidate's variants that was edited, the baseline's variant that it replaces.

    A variant that both runs have pairs with itself. Of the others, those that share a part pair if both runs have
    the same number of them and, where that is more than one, the suite gives them an order.
    """
    before = {key: parts for key, parts in baseline.items() if parts and key not in candidate}
    after = {key: parts for key, parts in candidate.items() if parts and key not in baseline}
    matches = {}
    for shared in _SHARED:
        old_groups = _grouped(before, shared)
        for part, new_keys in _grouped(after, shared).items():
            old_keys = old_groups.get(part, [])
            is_ordered = len(new_keys) == 1 or all(after[key].position is not None for key in new_keys)
            if len(old_keys) == len(new_keys) and is_ordered:
                for old_key, new_key in zip(old_keys, new_keys, strict=True):
                    matches[new_key] = old_key
                    del before[old_key], after[new_key]
    return matches


def variant_groups(baseline: RunData, candidate: RunData, method: int) -> dict[str, str]:
    """Returns, for each variant of either run, the name of the group in which its cases pair."""
    before, after = baseline.variant_parts, candidate.variant_parts
    if len(before) < 2 and len(after) < 2:
        return dict.fromkeys([*before, *after], "")
    edited = match_variants(before, after) if method >= VARIANT_METHOD else {}
    return {key: edited.get(key, key) for key in [*before, *after]}


def _pair_of_one_definition(old: CaseResult, new: CaseResult) -> Pair:
    """Pairs two results of one case, which is edited if its tags changed."""
    return Pair(old, new, tags_differ([row.tags for row in old.rows], [row.tags for row in new.rows], new.sliced))


def pair(baseline: Iterable[CaseResult], candidate: Iterable[CaseResult], variant_group: dict[str, str]) -> list[Pair]:
    """Pairs cases by their key and variant. The order of the pairs is the same for every score."""
    groups: dict[tuple[str, str], tuple[dict[tuple[str, int], CaseResult], ...]] = defaultdict(lambda: ({}, {}))
    for run, cases in enumerate((baseline, candidate)):
        for case in cases:
            first = case.rows[0]
            groups[first.case, variant_group[first.variant]][run][first.definition, first.twin] = case
    pairs = []
    for before, after in groups.values():
        pairs += [_pair_of_one_definition(before.pop(key), after.pop(key)) for key in [*before] if key in after]
        pairs += [Pair(old, new, bool(old and new)) for old, new in zip_longest(before.values(), after.values())]
    return pairs


def count_outcomes(pairs: list[Pair]) -> Counter[tuple[bool | None, bool | None]]:
    """Counts the pairs by their outcomes in the baseline and in the candidate.

    It leaves out cases that were edited, that only one run has, or that the baseline's plan excluded.
    """
    same = ((one.baseline, one.candidate) for one in pairs if not one.is_edited)
    return Counter((old.passed, new.passed) for old, new in same if old and new and old.results)
