"""Says what to do about each kind of reason for a verdict, with the command that does it."""

from collections.abc import Iterable
from shlex import quote

from evalledger_schemas.events import Reason
from evalledger_schemas.views import RunView

_FIX_CASES = (
    "to see why the cases failed, with their answers, run `evalledger show {run}`. Fix them, and run the suite again"
)
_SEE_CHANGES = "to see what changed since the baseline, run `evalledger compare {baseline} {run}`"
_READ_LOG = "to see why the suite stopped short, run `evalledger logs {run}`, and then run it again"
_IMPORT_WHOLE = "the results are not whole. Let the suite finish, and give all of its files to `evalledger import`"

# Each step, with the codes of the reasons that it answers. `{run}` and `{baseline}` are those runs in a command.
_STEPS: dict[str, str] = {
    _FIX_CASES: "pass_rate_below_min must_pass_failed mean_below_min mean_above_max graded_score_failed",
    _SEE_CHANGES: "regressions_above_max inferior mean_inferior ratio_above_max variant_not_compared",
    _READ_LOG: "attempt_not_succeeded no_result plan_empty variant_missing slice_incomplete",
    "some rows errored, are missing or have no score, and none of those counts as a pass. `evalledger show {run}` says "
    "why. Mend that, and run the suite again": (
        "coverage_below_min nothing_scored pass_rate_undecided must_pass_undecided mean_undecided "
        "regressions_undecided graded_score_undecided cases_unmeasured rows_unmeasured"
    ),
    "make the policy's names agree with the run's cases, scores and tags, which `evalledger show {run} --all --json` "
    "lists": "case_missing score_missing slice_empty tag_missing too_many_groups tags_unknown",
    "correct the policy, and check it with `evalledger validate`": (
        "must_pass_quarantined quarantined_case_missing all_quarantined direction_unstated"
    ),
    "state how many rows a whole run has, with `expectCases` in the workflow or `evalledger import --expect-cases N`": (
        "plan_unknown plan_exceeded"
    ),
    "give the gate a baseline that it can read: pass a whole run of the main branch, or its bundle, as "
    "`evalledger run --baseline BASELINE`, or use `evalledger promote RUN`": (
        "baseline_missing baseline_tainted baseline_incomplete baseline_outdated baseline_unmeasured baseline_zero"
    ),
    "the suite is not the baseline's, and `evalledger compare {baseline} {run}` shows how. If that is meant, make "
    "a run of the new suite the baseline: `evalledger promote RUN --reset`, or `evalledger proposal create` under a "
    "governed gate": "no_common_cases cases_vanished cases_edited cases_left_slice grader_changed",
    "the cases are too few, or too incomplete, to tell. Add cases, or widen the rule's margin. "
    "`evalledger compare {baseline} {run}` shows the interval": (
        "non_inferior_undecided mean_non_inferior_undecided ratio_undecided"
    ),
    "to see what the run cost, and what has no price, run `evalledger cost {run}`": (
        "cost_above_max cost_partial cost_unknown"
    ),
    "to see each row's latency, run `evalledger report {run} --csv rows.csv`": "latency_above_max latency_undecided",
    "make the run where and how the policy's `provenance` rule asks. `evalledger doctor` checks a host's sandbox": (
        "origin_not_allowed isolation_not_allowed host_not_allowed subject_not_separate"
    ),
    "label the rows that `evalledger label queue {run}` lists, and then decide again with `evalledger gate {run}`": (
        "review_pending"
    ),
    "to see how well the judge agrees with people, run `evalledger evaluator agreement ID`. Improve the judge or label "
    "more answers, and then decide again with `evalledger gate {run}`": (
        "agreement_below_min agreement_no_evaluator agreement_not_shown agreement_undefined agreement_unknown "
        "calibration_missing calibration_tainted"
    ),
    "grade the answers again with `evalledger grade {run} --plan FILE`, and then decide with `evalledger gate {run}`": (
        "pass_not_completed"
    ),
    "wait for the verdict, which needs a running `evalledger worker` if a server was asked for it. "
    "`evalledger show {run}` says how far it is": "run_not_sealed not_decided",
    "this run can never pass. Make a new one with `evalledger run` or `evalledger import`": ("run_abandoned tainted"),
}
STEP_OF_REASON = {code: step for step, codes in _STEPS.items() for code in codes.split()}
_ANY_OTHER = "to see the run in full, run `evalledger show {run}`"


def next_steps(
    reasons: Iterable[Reason], view: RunView, run: str, baseline: str | None, has_changes: bool
) -> list[str]:
    """Returns what to do about these reasons, each step once. `run` and `baseline` are what a command calls those runs.

    `has_changes` says whether cases got worse since the baseline. A step that needs a baseline is left out without one.
    """
    steps = [STEP_OF_REASON.get(reason.code, _ANY_OTHER) for reason in reasons]
    if steps and has_changes:
        steps += [_FIX_CASES] if _SEE_CHANGES in steps else [_SEE_CHANGES]
    if view.origin == "imported":
        steps = [_IMPORT_WHOLE if step == _READ_LOG else step for step in steps]
    usable = (step if baseline or "{baseline}" not in step else _ANY_OTHER for step in steps)
    return [step.format(run=quote(run), baseline=quote(baseline or "")) for step in dict.fromkeys(usable)]
