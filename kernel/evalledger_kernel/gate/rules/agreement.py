"""The `agreement` rule: requires the evaluator that gave a score to have been shown to agree with people."""

from collections.abc import Iterator
from fractions import Fraction

from evalledger_kernel.events.work import id_of
from evalledger_kernel.gate.calibration import count_agreement
from evalledger_kernel.gate.inputs import GateInput
from evalledger_kernel.gate.pass_scores import LabelledPass
from evalledger_kernel.gate.reasons import Message, broken, undecided
from evalledger_kernel.gate.rules.kind import RunRule
from evalledger_schemas.agreement import Agreement
from evalledger_schemas.events import Reason


def _evaluate(rule: Agreement, run: GateInput) -> Iterator[Reason]:
    graded = run.graded
    stages = graded.stages if graded else []
    evaluator = next((stage.evaluator for stage in stages if stage.evaluator.score.name == rule.score), None)
    if not (graded and graded.head and evaluator):
        yield undecided("agreement_no_evaluator", None, None)
        return
    own = LabelledPass(run.facts.run, id_of(graded.head.stream), graded, run.data.labels)
    known = graded.calibration | ({own.pass_id: own} if own.labels else {})
    # The one that is missing could be the one that disagrees.
    if missing := [place for place, name in enumerate(rule.calibration) if name not in known]:
        yield undecided("calibration_missing", len(missing), None, missing[:1])
        return
    counts = count_agreement(evaluator, [*(known[name] for name in rule.calibration), own])
    bounds, least = counts.bounds, Fraction(rule.min_kappa)
    if not any(counts.table):
        yield undecided("agreement_unknown", None, rule.min_kappa)
    elif bounds is None:
        yield undecided("agreement_undefined", sum(counts.table), rule.min_kappa)
    elif bounds[1] < least:
        yield broken("agreement_below_min", bounds[1], rule.min_kappa)
    elif bounds[0] < least:
        yield undecided("agreement_not_shown", bounds[0], rule.min_kappa)


def _about_score(template: str) -> Message:
    """Returns a message in which {score} stands for the rule's score."""

    def message(reason: Reason, rule: Agreement | None) -> str:
        name = f"`{rule.score}`" if rule else "the rule's score"
        return template.replace("{score}", name.replace("{", "{{").replace("}", "}}"))

    return message


def _calibration_missing(reason: Reason, rule: Agreement | None) -> str:
    name = rule.calibration[reason.cases[0]] if rule else f"entry {reason.cases[0] + 1}"
    return (
        f"{name} in `calibration` is not a completed grading pass of a labelled, untainted run in this ledger: "
        "`evalledger evaluator agreement ID` lists those that are"
    )


RULE = RunRule(
    condition=Agreement,
    evaluate=_evaluate,
    messages={
        "agreement_no_evaluator": _about_score(
            "no evaluator gave {score} in this run, so none can be shown to agree with people: grade it with --plan"
        ),
        "calibration_missing": _calibration_missing,
        "calibration_tainted": (
            "a key that signed a run in `calibration` has been revoked, so its grades cannot show agreement"
        ),
        "agreement_unknown": _about_score(
            "no answer has both a person's label of {score} and a grade from this version of its evaluator: "
            "label some with `evalledger label add --score`, "
            "or list under `calibration` the grading passes that `evalledger evaluator agreement ID` names"
        ),
        "agreement_undefined": _about_score(
            "people gave the same grade of {score} to all {observed} labelled answer{s}, so kappa is undefined: "
            "label some answers that pass and some that fail"
        ),
        "agreement_below_min": _about_score(
            "the evaluator of {score} disagrees with people: its kappa is at most {observed~}, "
            "and `minKappa` asks for {bound}; improve it, and grade the labelled runs again"
        ),
        "agreement_not_shown": _about_score(
            "the evaluator of {score} is not shown to agree with people: its kappa may be as low as {observed~}, "
            "and `minKappa` asks for {bound}; label more answers, and see `evalledger evaluator agreement ID`"
        ),
    },
)
