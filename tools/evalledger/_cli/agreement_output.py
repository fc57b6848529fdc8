"""Puts an evaluator's agreement with people into lines for a terminal."""

import json
import shlex

from evalledger._cli.formatting import next_step, table
from evalledger._cli.terminal import Line
from evalledger_kernel.gate.numbers import number_text, percent_text
from evalledger_schemas.agreement import AgreementRate, EvaluatorAgreement


def _rate_text(rate: AgreementRate) -> str:
    if rate.wilson95 is None:
        return "unknown, as there are none"
    low, high = map(percent_text, rate.wilson95)
    return f"{rate.agreed:,} of {rate.answers:,}, {percent_text(rate.agreed / rate.answers)} (95%: {low} to {high})"


def _kappa_text(found: EvaluatorAgreement) -> str:
    if found.kappa is None or found.kappa95 is None:
        return "undefined, until people have both passed and failed some answers"
    low, high = map(number_text, found.kappa95)
    return f"{number_text(found.kappa)} (95%: {low} to {high})"


def _notes(found: EvaluatorAgreement) -> list[str]:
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


def agreement_lines(found: EvaluatorAgreement) -> list[Line]:
    """Returns the confusion table, the figures, and the rule that would read the same grading passes."""
    name, counts = f"{found.evaluator_id}@{found.version}", found.table
    answers = found.where_people_pass.answers + found.where_people_fail.answers
    if not answers:
        return [
            f"The agreement of {name} is unknown: no answer has both its grade and a label of `{found.score}`.",
            *_notes(found),
            *next_step(f"label queue RUN --score {shlex.quote(found.score)}"),
        ]
    rows = [
        ("people pass", f"{counts.both_pass:,}", f"{counts.only_people_pass:,}"),
        ("people fail", f"{counts.only_evaluator_passes:,}", f"{counts.both_fail:,}"),
    ]
    return [
        f"{name}, against people's labels of `{found.score}`",
        "",
        *table(("ANSWERS", "IT PASSES", "IT FAILS"), rows),
        "",
        f"Agrees where people pass: {_rate_text(found.where_people_pass)}",
        f"Agrees where people fail: {_rate_text(found.where_people_fail)}",
        f"Cohen's kappa: {_kappa_text(found)}",
        *_notes(found),
        "",
        "To require agreement on these labels, add this to a policy's rules:",
        "  - agreement:",
        f"      score: {json.dumps(found.score, ensure_ascii=False)}",
        "      minKappa: 0.6",
        "      calibration:",
        *(f"        - {one.pass_id}  # of run {one.run_id[:12]}" for one in found.passes),
    ]
