"""A decision's reasons, in words."""

from collections import defaultdict
from decimal import Decimal

from evalledger._cli.terminal import clip
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import Policy

_SHOWN_CASES = 10
_ABANDONMENTS = {
    "host_lost": "the command that was making this run died",
    "cancelled": "the run was cancelled while no worker had it",
    "not_claimed": "no worker took the run up within a day",
    "too_many_takeovers": "one worker after another failed to finish the run",
}
_SENTENCES = {
    "run_abandoned": "{abandonment}, so it has no verdict",
    "tainted": "a key that signed this run has been revoked, so its verdict authorises nothing",
    "not_decided": "no worker has decided it",
    "pass_not_completed": "the pass that grades the answers did not complete",
    "run_not_sealed": "the run has not finished",
    "attempt_not_succeeded": "the attempt ended as {observed}",
    "no_result": "the attempt left no result that can be scored",
    "plan_unknown": "nothing says how many rows a whole run has, so some may be missing: "
    "pass --expect-cases N (`expectCases` in a workflow)",
    "plan_exceeded": "there are {observed} rows but only {bound} were planned: "
    "check --expect-cases (`expectCases` in a workflow)",
    "plan_empty": "the suite planned no cases",
    "nothing_scored": "no row was scored",
    "score_missing": "no row has a usable score{named}; `evalledger show --all` lists the scores",
    "coverage_below_min": "only {observed%} of the planned rows have a score{named}; `minCoverage` asks for {bound%}",
    "pass_rate_below_min": "the pass rate{of} is {observed%} of cases, under the minimum of {bound%}",
    "pass_rate_undecided": "the pass rate{of} is only known to be {observed%} or more; the minimum is {bound%}",
    "must_pass_failed": "cases that must pass failed: {cases}",
    "must_pass_undecided": "cases that must pass have no certain outcome: {cases}",
    "case_missing": "cases that must pass are not in the run: {cases}",
    "mean_below_min": "the mean{of} is {observed}, under the minimum of {bound}",
    "mean_above_max": "the mean{of} is {observed}, over the maximum of {bound}",
    "mean_undecided": "the mean{of} is unknown: {observed} of {bound} planned rows have a value",
    "latency_above_max": "percentile {percentile} of latency is {observed} ms, over the maximum of {bound} ms",
    "latency_undecided": "too many rows have no latency to hold percentile {percentile} to {bound} ms",
    "cost_above_max": "the known cost is ${observed}, over the maximum of ${bound}",
    "cost_partial": "only part of the cost is known (${observed}), so it cannot be held to ${bound}",
    "cost_unknown": "the cost is unknown, so it cannot be held to ${bound}",
    "origin_not_allowed": "the run was {observed}, and the policy asks for {bound}",
    "isolation_not_allowed": "the run was not made in a sandbox",
    "host_not_allowed": "the host's scope is {observed}, and the policy asks for {bound}",
    "subject_not_separate": "the subject did not run in a sandbox of its own",
}


def _percent(share: str) -> str:
    """Rounded down, so that a rate just short of its bound never looks equal to it."""
    return f"{(Decimal(int(Decimal(share) * 1_000_000)) / 10_000).normalize():f}%"


def explain(reason: Reason, policy: Policy | None) -> str:
    if (sentence := _SENTENCES.get(reason.code)) is None:
        return f"{reason.code} (observed {reason.observed}, bound {reason.bound})"
    condition = policy.rules[reason.rule].condition if policy and reason.rule is not None else None
    words: dict[str, object] = defaultdict(str, observed=reason.observed, bound=reason.bound)
    for name in ("observed", "bound"):
        if f"{{{name}%}}" in sentence:
            words[f"{name}%"] = _percent(getattr(reason, name))
    if score := getattr(condition, "score", None):
        words.update(named=f" named `{score}`", of=f" of `{score}`")
    words["abandonment"] = _ABANDONMENTS.get(reason.observed or "", "the run was abandoned")
    words["percentile"] = getattr(condition, "percentile", "N")
    listed = getattr(condition, "cases", None)
    cases = [clip(listed[place], 71) if listed else f"number {place + 1}" for place in reason.cases]
    more = f" and {len(cases) - _SHOWN_CASES} more" if len(cases) > _SHOWN_CASES else ""
    words["cases"] = ", ".join(cases[:_SHOWN_CASES]) + more
    if reason.code == "case_missing" and any(case.isdigit() for case in cases):
        sentence += "; a sample that Inspect may have numbered goes by its key, from `evalledger show --all --json`"
    return sentence.format_map(words)
