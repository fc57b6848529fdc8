"""The `mustPass` rule: requires named cases to pass in every variant."""

from collections.abc import Iterator

from evalledger_kernel.gate.inputs import GateInput
from evalledger_kernel.gate.reasons import broken, case_names, undecided
from evalledger_kernel.gate.rules.kind import RunRule
from evalledger_kernel.rows import key_of_reference
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import MustPass


def _evaluate(rule: MustPass, run: GateInput) -> Iterator[Reason]:
    recorded = run.tally.columns[rule.score].named_cases
    stated_variants = (run.facts.accepted and run.facts.accepted.variants) or 1
    failed, unknown, absent = [], [], []
    for place, case in enumerate(rule.cases):
        found = recorded.get(key_of_reference(case), [])
        outcomes = [run.outcome(trials) for _, trials in found]
        may_lack_a_variant = run.missing and (
            len(found) < stated_variants or len({variant for variant, _ in found}) < len(run.variant_tallies)
        )
        if not outcomes:
            absent.append(place)
        elif False in outcomes:
            failed.append(place)
        elif run.planned and (None in outcomes or may_lack_a_variant):
            unknown.append(place)
    if failed:
        yield broken("must_pass_failed", len(failed), 0, failed)
    if unknown:
        yield undecided("must_pass_undecided", len(unknown), 0, unknown)
    if absent:
        yield undecided("case_missing", len(absent), 0, absent)


def _case_missing(reason: Reason, rule: MustPass | None) -> str:
    message = "cases that must pass are not in the run: {cases}"
    if any(name.isdigit() for name in case_names(reason, rule)):
        message += "; a sample that Inspect may have numbered goes by its key, from `evalledger show --all --json`"
    return message


RULE = RunRule(
    condition=MustPass,
    evaluate=_evaluate,
    messages={
        "must_pass_failed": "cases that must pass failed: {cases}",
        "must_pass_undecided": "cases that must pass have no certain outcome: {cases}",
        "case_missing": _case_missing,
    },
)
