"""Puts an evaluator's agreement with people into lines for a terminal."""

import json
import shlex

from evalledger._cli.formatting import next_step, table
from evalledger._cli.terminal import Line
from evalledger_kernel.gate.agreement_words import agreement_notes, kappa_text
from evalledger_kernel.gate.numbers import percent_text
from evalledger_schemas.agreement import AgreementRate, EvaluatorAgreement


def _rate_text(rate: AgreementRate) -> str:
    if rate.wilson95 is None:
        return "unknown, as there are none"
    low, high = map(percent_text, rate.wilson95)
    return f"{rate.agreed:,} of {rate.answers:,}, {percent_text(rate.agreed / rate.answers)} (95%: {low} to {high})"


def agreement_lines(found: EvaluatorAgreement) -> list[Line]:
    """Returns the confusion table, the figures, and the rule that would read the same grading passes."""
    name, counts = f"{found.evaluator_id}@{found.version}", found.table
    answers = found.where_people_pass.answers + found.where_people_fail.answers
    if not answers:
        return [
            f"The agreement of {name} is unknown: no answer has both its grade and a label of `{found.score}`.",
            *agreement_notes(found),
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
        f"Cohen's kappa: {kappa_text(found)}",
        *agreement_notes(found),
        "",
        "To require agreement on these labels, add this to a policy's rules:",
        "  - agreement:",
        f"      score: {json.dumps(found.score, ensure_ascii=False)}",
        "      minKappa: 0.6",
        "      calibration:",
        *(f"        - {one.pass_id}  # of run {one.run_id[:12]}" for one in found.passes),
    ]
