"""Puts an evaluator's agreement with people into words, for the command line and the console."""

from evalledger_kernel.gate.numbers import number_text
from evalledger_schemas.agreement import EvaluatorAgreement


def kappa_text(found: EvaluatorAgreement) -> str:
    """Returns Cohen's kappa with its interval, or why there is none."""
    if found.kappa is None or found.kappa95 is None:
        return "undefined, until people have both passed and failed some answers"
    low, high = map(number_text, found.kappa95)
    return f"{number_text(found.kappa)} (95%: {low} to {high})"


def agreement_notes(found: EvaluatorAgreement) -> list[str]:
    """Says which answers were left out, or were not plain to count."""
    notes = {
        "Answers on which people disagree, counted as failed": found.disputed,
        "Labelled answers that it gave no value, which a gate counts against it": found.ungraded,
        "Answers left out because they were labelled on another scale": found.other_scale,
        "Runs left out because a revoked key signed them": len(found.tainted_runs),
    }
    lines = [f"{words}: {count:,}" for words, count in notes.items() if count]
    if found.ungraded and found.shown_kappa:
        lines.append(f"With those that it gave no value, kappa may be as low as {number_text(found.shown_kappa)}.")
    return lines
