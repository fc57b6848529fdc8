"""Estimates how the mean scores, the cost and the latency changed between two runs, and puts that into words."""

from collections.abc import Iterable
from fractions import Fraction

from evalledger_kernel.canonical import decimal_text
from evalledger_kernel.gate.inputs import GateInput
from evalledger_kernel.gate.numbers import number_text
from evalledger_kernel.gate.paired_numbers import PairedNumbers, Reader, paired_numbers, score_reader
from evalledger_kernel.gate.paired_statistics import difference_interval, ratio_interval
from evalledger_schemas.releases import Comparison, PairedEstimate

_PLACES = 12


def _estimate(found: PairedNumbers, estimate: Fraction, interval: tuple[Fraction, Fraction] | None) -> PairedEstimate:
    return PairedEstimate(
        pairs=found.moments.pairs,
        unknown=found.pairs - found.moments.pairs,
        estimate=decimal_text(estimate, _PLACES),
        interval95=[decimal_text(end, _PLACES) for end in interval] if interval else None,
    )


def mean_changes(run: GateInput, scores: Iterable[str]) -> dict[str, PairedEstimate]:
    """Returns the change in the mean of each of these scores that some case has in both runs."""
    changes = {}
    for score in scores:
        # Pairing is slow, and a framework's scores can be read from any pairs.
        found = paired_numbers(run.pairs(score if score in run.data.evaluators else None), score_reader(score))
        if found.known:
            means = found.moments
            changes[score] = _estimate(found, means.after - means.before, difference_interval(means))
    return changes


def ratio_of(run: GateInput, read: Reader) -> PairedEstimate | None:
    """Returns a mean as a multiple of the baseline's, or None if that is unknown or 0."""
    found = paired_numbers(run.pairs(None), read)
    if not (found.known and found.moments.before):
        return None
    return _estimate(found, found.moments.after / found.moments.before, ratio_interval(found.moments))


def _signed(number: str) -> str:
    return number_text(number) if number.startswith("-") else f"+{number_text(number)}"


def _words(found: PairedEstimate, *, is_ratio: bool) -> str:
    text_of = number_text if is_ratio else _signed
    pairs = f"{found.pairs:,} pair{'' if found.pairs == 1 else 's'}"
    words = f"{text_of(found.estimate)}{' times' if is_ratio else ''} over {pairs}"
    if found.interval95:
        low, high = map(text_of, found.interval95)
        words += f" (95%: {low} to {high})"
    return f"{words}; {found.unknown:,} more unknown" if found.unknown else words


def estimate_lines(found: Comparison) -> list[tuple[str, str]]:
    """Returns the name and the figures of each mean's change, and of the ratios of cost and latency."""
    lines = [(f"mean {score}", _words(change, is_ratio=False)) for score, change in found.mean_changes.items()]
    ratios = {"cost ratio": found.cost_ratio, "latency ratio": found.latency_ratio}
    return lines + [(name, _words(ratio, is_ratio=True)) for name, ratio in ratios.items() if ratio]
