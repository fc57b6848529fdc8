"""The `mustPass` rule: requires named cases, or all those of a slice, to pass in every variant."""

from collections.abc import Iterator

from evalledger_kernel.gate.inputs import CaseScope
from evalledger_kernel.gate.reasons import broken, case_names, undecided
from evalledger_kernel.gate.rules.kind import CaseRule
from evalledger_kernel.rows import key_of_reference
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import MustPass


def _evaluate_all(rule: MustPass, run: CaseScope) -> Iterator[Reason]:
    outcomes = run.outcomes(rule.score)
    if outcomes[False]:
        yield broken("must_pass_failed", outcomes[False], 0)
    if run.planned and outcomes[None]:
        yield undecided("must_pass_undecided", outcomes[None], 0)


def _evaluate_named(rule: MustPass, run: CaseScope) -> Iterator[Reason]:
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


def _evaluate(rule: MustPass, run: CaseScope) -> Iterator[Reason]:
    return _evaluate_named(rule, run) if rule.cases else _evaluate_all(rule, run)


def _failed(reason: Reason, rule: MustPass | None) -> str:
    return "cases that must pass failed: {cases}" if reason.cases else "{observed} case{s} that must pass failed{in}"


def _undecided(reason: Reason, rule: MustPass | None) -> str:
    if reason.cases:
        return "cases that must pass have no certain outcome: {cases}"
    return "the outcome{of} is not certain for {observed} case{s} that must pass"


def _case_missing(reason: Reason, rule: MustPass | None) -> str:
    message = "cases that must pass are not in the run: {cases}"
    if any(name.isdigit() for name in case_names(reason, rule)):
        message += "; a sample that Inspect may have numbered goes by its key, from `evalledger show --all --json`"
    return message


RULE = CaseRule(
    condition=MustPass,
    evaluate=_evaluate,
    messages={
        "must_pass_failed": _failed,
        "must_pass_undecided": _undecided,
        "case_missing": _case_missing,
    },
)
