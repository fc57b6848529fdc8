"""A run as a rule sees it: what is known, and how far the unknown rows could move it."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cached_property
from math import ceil

from evalledger_kernel.canonical import decimal_text
from evalledger_kernel.cost import with_grading
from evalledger_kernel.gate.pairs import Pair, pair
from evalledger_kernel.gate.side import Side
from evalledger_kernel.gate.tally import Trials
from evalledger_schemas.events import Reason

_ENOUGH: dict[str, Callable[[int, int], bool]] = {
    "all": lambda passed, trials: passed == trials,
    "majority": lambda passed, trials: 2 * passed > trials,
    "any": lambda passed, trials: passed > 0,
}

Observed = Fraction | int | str | None


class Evidence:
    """`is_suite_approved` if the team has approved the change from the baseline's suite to this run's."""

    def __init__(self, side: Side, baseline: Side | None = None, is_suite_approved: bool = False) -> None:
        assert side.facts
        facts, tally, graded = side.facts, side.tally(), side.graded
        tally.close_case()
        if graded:
            tally.grade(graded)
        self.side, self.facts, self.tally, self.graded = side, facts, tally, graded
        self.cost = with_grading(facts.cost, graded.spend) if graded else facts.cost
        self.baseline, self.is_suite_approved = Evidence(baseline) if baseline else None, is_suite_approved
        self._pairs: dict[str | None, list[Pair]] = {}
        self._repeats = side.policy.repeats
        self._stated_trials = facts.accepted.trials if facts.accepted else None
        # A plan that is absent, empty or smaller than the run gives no denominator.
        self.planned = facts.planned if facts.planned and facts.planned >= facts.rows else None
        self.missing = self.planned - facts.rows if self.planned else None

    def pairs(self, score: str | None) -> list[Pair]:
        if score not in self._pairs:
            self._pairs[score] = pair(self.baseline, self, score) if self.baseline else []
        return self._pairs[score]

    @cached_property
    def _trials_per_case(self) -> int:
        return self._stated_trials or max(map(sum, self.tally.columns[None].cases), default=1)

    def _unseen_trials(self, trials: Trials) -> int:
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


def _text(value: Observed) -> str | None:
    return value if value is None or isinstance(value, str) else decimal_text(Fraction(value), places=12)


def undecided(code: str, observed: Observed, bound: Observed, cases: Sequence[int] = ()) -> Reason:
    return Reason(
        code=code,
        effect="inconclusive",
        rule=None,
        observed=_text(observed),
        bound=_text(bound),
        cases=list(cases),
    )


def broken(code: str, observed: Observed, bound: Observed, cases: Sequence[int] = ()) -> Reason:
    return undecided(code, observed, bound, cases).but(effect="fail")
