"""A run as a rule sees it: what is known, and how far the unknown rows could move it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cached_property
from math import ceil

from evalledger_kernel.canonical import decimal_text
from evalledger_kernel.cost import with_grading
from evalledger_kernel.gate.methods import CURRENT_METHOD, VARIANT_METHOD
from evalledger_kernel.gate.pairs import Pair, pair
from evalledger_kernel.gate.side import Side
from evalledger_kernel.gate.tally import Tally, Trials
from evalledger_schemas.events import Reason

_ENOUGH: dict[str, Callable[[int, int], bool]] = {
    "all": lambda passed, trials: passed == trials,
    "majority": lambda passed, trials: 2 * passed > trials,
    "any": lambda passed, trials: passed > 0,
}

Observed = Fraction | int | str | None


class Scope(ABC):
    """The rows that a rule is held to: a whole run's, or one variant's.

    `planned` and `missing` are None where the run has no usable plan.
    """

    def __init__(self, side: Side, tally: Tally, missing: int | None, method: int) -> None:
        assert side.facts
        self.tally, self.missing, self.method = tally, missing, method
        self.planned = None if missing is None else tally.rows + missing
        self._repeats = side.policy.repeats
        self._stated_trials = side.facts.accepted.trials if side.facts.accepted else None

    @abstractmethod
    def pairs(self, score: str | None) -> list[Pair]:
        """Returns its cases beside the baseline's, or nothing if there is no baseline."""

    @cached_property
    def _trials_per_case(self) -> int:
        return self._stated_trials or max(map(sum, self.tally.columns[None].cases), default=1)

    def _unseen_trials(self, trials: Trials) -> int:
        if self.missing and self._stated_trials is None and self.method >= VARIANT_METHOD:
            return self.missing  # Any missing row may be a further trial of this case.
        short = max(0, self._trials_per_case - sum(trials))
        return short if self.missing is None else min(short, self.missing)

    def outcome(self, trials: Trials) -> bool | None:
        """A case's trials as one outcome; None where the unknown ones could turn it either way."""
        if self.missing is None and self._stated_trials is None and self._repeats != "all":
            return None
        unknown = trials.unknown + self._unseen_trials(trials)
        planned = trials.passed + trials.failed + unknown
        enough = _ENOUGH[self._repeats]
        worst, best = enough(trials.passed, planned), enough(trials.passed + unknown, planned)
        return worst if worst == best else None

    @cached_property
    def unseen_cases(self) -> int:
        """Planned cases with no row at all. Unless the trials are stated, each missing row may be one."""
        assert self.missing is not None
        cases = self.tally.columns[None].cases
        rest = self.missing - sum(self._unseen_trials(trials) * count for trials, count in cases.items())
        if self._stated_trials is None or rest < 0:
            return self.missing
        return ceil(Fraction(rest, self._stated_trials))


class Evidence(Scope):
    """A whole run. `is_suite_approved` if the team has approved the change from the baseline's suite to this one's."""

    def __init__(
        self, side: Side, baseline: Side | None = None, is_suite_approved: bool = False, method: int = CURRENT_METHOD
    ) -> None:
        assert side.facts
        facts, tallies, graded = side.facts, side.tallies(), side.graded
        # A plan that is absent, empty or smaller than the run gives no denominator.
        missing = facts.planned - facts.rows if facts.planned and facts.planned >= facts.rows else None
        super().__init__(side, tallies.finish(graded), missing, method)
        self.side, self.facts, self.graded, self.variant_tallies = side, facts, graded, tallies.by_variant
        self.cost = with_grading(facts.cost, graded.spend) if graded else facts.cost
        self.baseline = Evidence(baseline, method=method) if baseline else None
        self.is_suite_approved = is_suite_approved
        self._pairs: dict[str | None, list[Pair]] = {}
        self._pairs_by_variant: dict[str | None, dict[str, list[Pair]]] = {}

    def pairs(self, score: str | None) -> list[Pair]:
        if score not in self._pairs:
            self._pairs[score] = pair(self.baseline, self, score) if self.baseline else []
        return self._pairs[score]

    def pairs_by_variant(self, score: str | None) -> dict[str, list[Pair]]:
        """Groups the pairs by this run's variant. A case that has vanished is in no group."""
        if score not in self._pairs_by_variant:
            grouped: dict[str, list[Pair]] = {variant: [] for variant in self.variant_tallies}
            for one in self.pairs(score):
                if one.candidate:
                    grouped[one.candidate.rows[0].variant].append(one)
            self._pairs_by_variant[score] = grouped
        return self._pairs_by_variant[score]

    @property
    def holds_each_variant(self) -> bool:
        """Whether each variant must meet a rule alone."""
        return self.method >= VARIANT_METHOD and self.side.policy.variants == "each"

    @cached_property
    def variants(self) -> list["Variant"]:
        """The variants that are each held to a rule alone. There are none where the run has only one."""
        if not self.holds_each_variant or len(self.variant_tallies) < 2:
            return []
        return [Variant(self, key) for key in self.variant_tallies]

    @property
    def may_lack_a_variant(self) -> bool:
        """Whether the missing rows could be all the rows of a variant that never appeared."""
        if not (self.missing and self.variant_tallies and self.facts.accepted):
            return False
        if stated := self.facts.accepted.variants:
            return stated > len(self.variant_tallies)
        return self.missing >= min(tally.rows for tally in self.variant_tallies.values())


class Variant(Scope):
    """One variant of a run. Nothing says whose the run's missing rows are, so they may all be this variant's."""

    def __init__(self, run: Evidence, key: str) -> None:
        super().__init__(run.side, run.variant_tallies[key], run.missing, run.method)
        self._run, self.key = run, key

    def pairs(self, score: str | None) -> list[Pair]:
        return self._run.pairs_by_variant(score)[self.key]


def observed_text(value: Observed) -> str | None:
    return value if value is None or isinstance(value, str) else decimal_text(Fraction(value), places=12)


def undecided(code: str, observed: Observed, bound: Observed, cases: Sequence[int] = ()) -> Reason:
    return Reason(
        code=code,
        effect="inconclusive",
        rule=None,
        observed=observed_text(observed),
        bound=observed_text(bound),
        cases=list(cases),
    )


def broken(code: str, observed: Observed, bound: Observed, cases: Sequence[int] = ()) -> Reason:
    return undecided(code, observed, bound, cases).model_copy(update={"effect": "fail"})
