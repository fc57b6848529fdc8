"""Finds a run's variant by what a person calls it, and makes it a run of its own, so that two can be compared."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from unicodedata import normalize

from evalledger_kernel.cost import cost_of_call, sum_costs
from evalledger_kernel.gate.messages import variant_name
from evalledger_kernel.gate.pass_scores import GradedColumn, PassScores
from evalledger_kernel.gate.run_data import RunData
from evalledger_schemas.api import RowView
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.views import RunView

_LISTED_VARIANTS = 50
_SHORTEST_KEY = 6


def every_label(answer_of: Callable[[str, int], RowView], run: RunView) -> dict[str, str]:
    """Returns the label of each of a run's variants, however many there are, so that a match is known to be unique."""
    answers = ((one.variant, answer_of(run.run_id, one.row).answer) for one in run.variants)
    return {variant: answer.variant for variant, answer in answers if answer}


def _folded(text: str) -> str:
    return " ".join(normalize("NFC", text).casefold().split())


def _short_key(key: str) -> str:
    return variant_name(key, None)


def _listing(keys: Sequence[str], labels: Mapping[str, str]) -> str:
    names = [
        f"`{variant_name(key, labels)}` ({_short_key(key)})" if labels.get(key) else _short_key(key)
        for key in keys[:_LISTED_VARIANTS]
    ]
    more = f" and {len(keys) - len(names):,} more" if len(keys) > len(names) else ""
    return ", ".join(names) + more


def _find_variant(reference: str, keys: Sequence[str], labels: Mapping[str, str]) -> str:
    """Returns the key of the variant with this label or else this key, or the start of it, or this part of a label."""
    wanted = _folded(reference)
    digits = wanted.removeprefix("sha256:")
    matches = (
        [key for key in keys if labels.get(key) == reference]
        or [key for key in keys if key in labels and _folded(labels[key]) == wanted]
        or [key for key in keys if len(digits) >= _SHORTEST_KEY and key.startswith(f"sha256:{digits}")]
        or [key for key in keys if wanted and wanted in _folded(labels.get(key, ""))]
    )
    if not matches:
        raise BadInputError(
            "unknown_variant", f"no variant matches `{reference}`; the run has {_listing(keys, labels)}"
        )
    if len(matches) > 1:
        raise BadInputError(
            "ambiguous_variant",
            f"`{reference}` matches several variants: {_listing(matches, labels)}; give more of a label, or a key",
        )
    return matches[0]


def find_variants(data: RunData, references: Sequence[str], labels: Mapping[str, str]) -> tuple[str, str]:
    """Returns the keys of two different variants of a run. `labels` has those of its labels that may be read."""
    assert data.facts
    keys = [one.variant for one in sorted(data.facts.variants.values(), key=lambda one: one.row)]
    if len(keys) < 2:
        has = "only one variant" if keys else "no rows"
        raise BadInputError("too_few_variants", f"the run has {has}; compare it with another run instead")
    first, second = (_find_variant(reference, keys, labels) for reference in references)
    if first == second:
        raise BadInputError("same_variant", f"both name the same variant; choose two of {_listing(keys, labels)}")
    return first, second


class _VariantScores(PassScores):
    """A grading pass's scores for one variant's rows. It has no cost, since the pass's is that of all the variants."""

    def __init__(self, whole: PassScores, rows: set[int]) -> None:
        super().__init__()
        self.stages = whole.stages
        self.head = whole.head
        self.is_completed = whole.is_completed
        self.columns = whole.columns
        self._rows = rows

    def results(self, excludes_not_applicable: bool) -> Iterator[bool | None]:
        own = PassScores()
        own.columns = [
            GradedColumn(scale, [value for row, value in enumerate(values) if row in self._rows])
            for scale, values in self.columns
        ]
        return own.results(excludes_not_applicable)


def one_variant(whole: RunData, key: str) -> RunData:
    """Returns a run that kept its rows, as if it had only this variant. Any missing row may be the variant's."""
    facts = whole.facts
    assert facts
    assert facts.accepted
    part = copy(whole)
    part.rows = [row for row in whole.rows if row.variant == key]
    indexes = {row.row_index for row in part.rows}
    part.variant_parts = {key: whole.variant_parts[key]}
    part.graded = _VariantScores(whole.graded, indexes) if whole.graded else None
    part.labels = {
        score: {row: labels for row, labels in by_row.items() if row in indexes}
        for score, by_row in whole.labels.items()
    }
    planned = None if facts.planned is None else max(0, facts.planned - facts.rows + len(part.rows))
    part.facts = facts.model_copy(
        update={
            "accepted": facts.accepted.model_copy(update={"rows": len(part.rows), "planned": planned, "variants": 1}),
            "outcomes": Counter(row.outcome for row in part.rows),
            "variants": {key: facts.variants[key]},
            "row_cost": sum_costs(cost_of_call(row.cost_usd) for row in part.rows),
            "call_cost": None,  # The gateway does not know which variant made a call.
        }
    )
    return part
