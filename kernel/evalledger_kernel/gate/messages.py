"""Puts a decision's reasons, a cost and a comparison into words for people. None of this text is signed."""

from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from math import ceil
from typing import TypeVar

from evalledger_kernel.gate.estimates import estimate_lines
from evalledger_kernel.gate.numbers import dollars_text, number_text, percent_text
from evalledger_kernel.gate.reasons import Message, case_name, case_names, fill_message
from evalledger_kernel.gate.rules import RULES
from evalledger_kernel.gate.rules.kind import VariantRule
from evalledger_schemas.api import RowView
from evalledger_schemas.conditions import CaseCondition, Condition
from evalledger_schemas.events import NO_GROUP, Figure, Reason
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import CaseSummary, Comparison, PairedStatistics, RunSummary
from evalledger_schemas.views import Cost, GateView, VariantCounts

RowsOf = Callable[[str], Iterable[RowView]]
AnswerOf = Callable[[str, int], RowView | None]
Summary = TypeVar("Summary", RunSummary, CaseSummary)

_LABEL_CHARS = 80
_ABANDONMENTS = {
    "host_lost": "the command that was making this run died",
    "cancelled": "the run was cancelled while no worker had it",
    "not_claimed": "no worker took the run up within a day",
    "erased": "the run was open in a restored backup, and had since been erased",
    "suite_erased": "a file of the run's suite was erased before a worker had it",
    "storage_full": "the team's storage was full before the run ended",
    "too_many_takeovers": "one worker after another failed to finish the run",
}


def _run_abandoned(reason: Reason, condition: Condition | None) -> str:
    return _ABANDONMENTS.get(reason.observed or "", "the run was abandoned") + ", so it has no verdict"


# The reasons that the gate itself gives. Those of a rule are in the rule's module.
_GATE_MESSAGES: dict[str, Message] = {
    "run_abandoned": _run_abandoned,
    "tainted": "a key that signed this run has been revoked, so its verdict authorises nothing",
    "not_decided": "a decision was asked for, and no worker has made it",
    "pass_not_completed": "the grading pass did not complete",
    "baseline_missing": "the policy compares with a baseline, and there is none: give --baseline, or `promote` a run",
    "baseline_tainted": "a key that signed the baseline has been revoked, so nothing can be compared with it",
    "baseline_incomplete": "the baseline is not a complete run ({observed}), so a regression could go unseen",
    "no_common_cases": "the run and its baseline have no case in common that both were to score",
    "baseline_outdated": (
        "an earlier evalledger recorded the baseline or this run, or the baseline lacks a tag that a rule reads,"
        " so they cannot be compared:"
        " run or import it again, and promote that with --reset (under a governed gate, "
        "propose it)"
    ),
    "grader_changed": (
        "another evaluator, scorer or threshold gave the compared score, so the runs cannot be compared"
    ),
    "variant_missing": "{observed} planned rows are missing, so a whole variant may be missing",
    "cases_vanished": "the suite changed: {observed} cases of the baseline are not in this run",
    "cases_edited": "the suite changed: {observed} cases have another input or expectation than in the baseline",
    "run_not_sealed": "the run has not finished",
    "attempt_not_succeeded": "the attempt ended as {observed}",
    "no_result": "the attempt left no result that can be scored",
    "plan_unknown": (
        "nothing says how many rows a whole run has, so some may be missing: pass "
        "--expect-cases N (`expectCases` in a workflow)"
    ),
    "plan_exceeded": (
        "there are {observed} rows but only {bound} were planned: check --expect-cases (`expectCases` in a workflow)"
    ),
    "plan_empty": "the suite planned no cases",
    "nothing_scored": "no row was scored",
    "score_missing": "no row has a usable score{named}; `evalledger show --all` lists the scores",
    "coverage_below_min": "only {observed%} of the planned rows have a score{named}; `minCoverage` asks for {bound%}",
    "graded_score_failed": "every case must pass, and {observed} graded score{s} failed",
    "graded_score_undecided": "every case must pass, and {observed} graded score{s} may have failed",
    "tags_unknown": (
        "{observed} row{s} may belong here, with a tag that is not known: it is not a short label, or was not"
        " signed; if the policy is new, run or import again under it (see docs/reference/tags.md)"
    ),
    "slice_empty": "there is no case to hold to the rule; `evalledger show --all --json` lists the cases' tags",
    "slice_incomplete": "{observed} missing row{s} may belong here, since a missing row has no tags",
    "tag_missing": "no case has that tag; `evalledger show --all --json` lists the cases' tags",
    "too_many_groups": "there are more than {bound} groups; choose a tag that has fewer values",
    "cases_left_slice": "a variant changed, and so took {observed} of the baseline's cases out of this rule",
    "must_pass_quarantined": "cases that must pass cannot be quarantined: {cases}",
    "quarantined_case_missing": "quarantined cases are not in the run: {cases}; correct or remove their entries",
    "all_quarantined": "every case is quarantined, so nothing was tested",
}
# The `cases` of these reasons are places in the policy's quarantine.
_ABOUT_QUARANTINE = ("must_pass_quarantined", "quarantined_case_missing")
MESSAGES = _GATE_MESSAGES | {code: message for kind in RULES.values() for code, message in kind.messages.items()}


def variant_name(variant: str, labels: Mapping[str, str] | None) -> str:
    """Returns a variant's label on one line, or the start of its key where the label cannot be read."""
    return _one_line((labels or {}).get(variant, "")) or variant.removeprefix("sha256:")[:12]


def _one_line(text: str) -> str:
    return " ".join(text.split())[:_LABEL_CHARS]


def _where_words(where: Mapping[str, list[str]]) -> str:
    return " and ".join(f"{_one_line(key)} is `{_one_line('` or `'.join(values))}`" for key, values in where.items())


def group_name(group: str, labels: Mapping[str, str] | None) -> str:
    """Returns the value that a group's cases share, or its fingerprint where that cannot be read."""
    return _one_line((labels or {}).get(group, "")) or group


def slice_words(condition: Condition | None, group: str | None = None, labels: Mapping[str, str] | None = None) -> str:
    """Says which cases a rule, or one of its groups, is about: "where category is `safety`". It is empty for all."""
    if not isinstance(condition, CaseCondition):
        return f"in group `{group_name(group, labels)}`" if group else ""
    parts = [f"where {_where_words(condition.where)}"] if condition.where else []
    if condition.where_not:
        parts.append(f"except where {_where_words(condition.where_not)}")
    if condition.each and group == NO_GROUP:
        parts.append(f"in the cases with no {_one_line(condition.each)}")
    elif condition.each and group:
        parts.append(f"in {_one_line(condition.each)} `{group_name(group, labels)}`")
    elif condition.each:
        parts.append(f"for each {_one_line(condition.each)}")
    return ", ".join(parts)


def explain(reason: Reason, policy: Policy | None, variant_labels: Mapping[str, str] | None = None) -> str:
    """Returns a reason as a sentence. It is less exact without the policy, or the labels of variants and groups."""
    condition = policy.rules[reason.rule].condition if policy and reason.rule is not None else None
    parts = [
        slice_words(condition, reason.group, variant_labels),
        f"in variant `{variant_name(reason.variant, variant_labels)}`" if reason.variant else "",
        _sentence(reason, policy, condition),
    ]
    return ", ".join(part for part in parts if part)


def _sentence(reason: Reason, policy: Policy | None, condition: Condition | None) -> str:
    if reason.code not in MESSAGES:
        return f"{reason.code} (observed {reason.observed}, bound {reason.bound})"
    if policy and reason.code in _ABOUT_QUARANTINE:
        cases = [case_name(policy.quarantine[place].case) for place in reason.cases]
    else:
        cases = case_names(reason, condition)
    return fill_message(MESSAGES[reason.code], reason, condition, cases)


def _figure_words(figure: Figure, policy: Policy | None) -> str:
    if policy:
        condition = policy.rules[figure.rule].condition
        kind = RULES[type(condition)]
        if isinstance(kind, VariantRule):
            return f"{kind.describe(condition, figure.observed)} {slice_words(condition)}".rstrip()
    # The rule's threshold is not known, so the figure is not rounded.
    return f"rule {figure.rule + 1} measured {figure.observed or 'nothing'}"


def variant_figures(variant: str, gate: GateView, policy: Policy | None) -> list[str]:
    """Says what each rule measured in one variant."""
    return list(dict.fromkeys(_figure_words(one, policy) for one in gate.figures or () if one.variant == variant))


def variant_summary(counts: VariantCounts, gate: GateView, policy: Policy | None) -> str:
    """Says how one variant's rows came out, and what each rule measured in it."""
    rows = counts.passed + counts.failed + counts.errored + counts.unscored
    own = f"{rows:,} rows" if rows == counts.unscored else f"{counts.passed:,} of {rows:,} rows passed"
    return "; ".join([own, *variant_figures(counts.variant, gate, policy)])


def score_name(score: str | None) -> str:
    return f"`{score}`" if score else "the outcome"


def _paired_words(paired: PairedStatistics) -> str:
    before, after = paired.both_pass + paired.regressed, paired.both_pass + paired.improved
    changes = f"{paired.regressed:,} regressed, {paired.improved:,} improved"
    return f"{after:,} of {paired.pairs:,} pairs pass, where {before:,} did; {changes}"


def _missed_bounds(gate: GateView | None, *codes: str) -> list[str]:
    """Returns the bounds of a verdict's reasons that have one of these codes."""
    return [reason.bound for reason in gate.reasons if reason.code in codes and reason.bound] if gate else []


def cost_text(cost: Cost, gate: GateView | None = None) -> str:
    """Returns a cost such as "$1.50", "at least $1.50" or "unknown".

    It is never rounded down to a maximum that `gate` says it is over. A known part of $0 says nothing, so is unknown.
    """
    known = Fraction(cost.known_usd)
    if cost.coverage == "unknown" or (cost.coverage == "partial" and not known):
        return "unknown"
    exceeded = [bound for bound in _missed_bounds(gate, "cost_above_max") if Fraction(bound) < known]
    is_partial = cost.coverage == "partial"
    amount = dollars_text(cost.known_usd, max(exceeded, key=Fraction, default=None), is_lower_bound=is_partial)
    return f"at least {amount}" if is_partial else amount


def rate_text(share: float, gate: GateView | None = None) -> str:
    """Returns a pass rate as a percentage, which is never rounded up to a minimum that `gate` says it is under.

    Nor is it rounded up to a whole percentage, since most minimums are one, and the verdict is not always at hand.
    """
    exact = round(Fraction(share), 12)  # A float's last bits are noise.
    bounds = [f"{ceil(exact * 100)}/100", *_missed_bounds(gate, "pass_rate_below_min", "pass_rate_undecided")]
    return percent_text(share, min((bound for bound in bounds if Fraction(bound) > exact), key=Fraction, default=None))


def _run_words(run: RunSummary) -> str:
    words = f"run {run.run_id[:12]}"
    if run.variant:
        words += f", variant `{variant_name(run.variant, {run.variant: run.variant_label or ''})}`"
    return words


def _rate_words(run: RunSummary) -> str:
    words = f"{run.passed:,} of {run.cases:,} cases passed"
    if run.wilson95:
        low, high = map(percent_text, run.wilson95)
        words += f" (95%: {low} to {high})"
    if run.unknown:
        words += f", {run.unknown:,} unknown"
    return words


def _change_words(change: float) -> str:
    words = percent_text(change)
    return words if words.startswith("-") else f"+{words}"


def _mean_change_words(score: str, before: str, after: str) -> str:
    """Rounds the two means, unless that would hide a change."""
    if number_text(before) != number_text(after) or before == after:
        before, after = number_text(before), number_text(after)
    return f"{score} {before} to {after}"


def _read_score_names(run: RunSummary, keys: set[str], rows_of: RowsOf, answer_of: AnswerOf) -> dict[str, str]:
    """Returns the names of those of a run's scores that have these keys, from the first answer that has each."""
    names: dict[str, str] = {}
    unread = keys & run.scores.keys()
    for listed in rows_of(run.run_id) if unread else ():
        if unread.isdisjoint(listed.row.scores):
            continue
        shown = answer_of(run.run_id, listed.row.index)
        if shown and shown.answer:
            names |= shown.answer.score_names
        unread -= listed.row.scores.keys()
        if not unread or shown is None:
            break
    return names


def score_names(found: Comparison, rows_of: RowsOf, answer_of: AnswerOf) -> dict[str, str]:
    """Returns what to call each score that the log has only by its key, because its name is content.

    `rows_of` lists a run's rows. `answer_of` reads one with its answer, or gives None if the caller may not.
    """
    scores = {*found.baseline.scores, *found.candidate.scores, *found.changed_graders}
    keys = {score for score in scores if score.startswith("sha256:")}
    read = _read_score_names(found.candidate, keys, rows_of, answer_of)
    read |= _read_score_names(found.baseline, keys - read.keys(), rows_of, answer_of)
    names = {key: read.get(key, f"score {key.removeprefix('sha256:')[:12]} (name not available)") for key in keys}
    # An evaluator's score may have the same name.
    return {key: f"the suite's {name}" if name in scores else name for key, name in names.items()}


def with_score_names(found: Comparison, names: Mapping[str, str]) -> Comparison:
    """Returns a copy of the comparison for people to read, with `score_names` in place of the scores' keys."""
    if not names:
        return found

    def renamed(summary: Summary | None) -> Summary | None:
        if summary is None:
            return None
        scores = {names.get(key, key): mean for key, mean in summary.scores.items()}
        return summary.model_copy(update={"scores": scores})

    cases = [
        case.model_copy(update={"baseline": renamed(case.baseline), "candidate": renamed(case.candidate)})
        for case in found.cases
    ]
    runs = {"baseline": renamed(found.baseline), "candidate": renamed(found.candidate)}
    graders = [names.get(key, key) for key in found.changed_graders]
    changes = {names.get(key, key): change for key, change in found.mean_changes.items()}
    return found.model_copy(update={**runs, "cases": cases, "changed_graders": graders, "mean_changes": changes})


def comparison_breakdown(found: Comparison, variant_labels: Mapping[str, str] | None) -> list[tuple[str, str]]:
    """Returns the name and figures of each paired estimate, and of each score and variant if there are several."""
    scores = [(f"score {one.score or 'outcome'}", _paired_words(one.paired)) for one in found.scores]
    variants = [
        (f"variant {variant_name(one.variant, variant_labels)}", _paired_words(one.paired)) for one in found.variants
    ]
    return [*estimate_lines(found), *(scores if len(scores) > 1 else []), *variants]


def comparison_summary(found: Comparison) -> dict[str, str]:
    """Returns the summary of a comparison, as lines by their headings."""
    old, new, paired = found.baseline, found.candidate, found.paired
    lines = {name: f"{_run_words(run)}: {_rate_words(run)}" for name, run in (("baseline", old), ("candidate", new))}
    whose = "the run's" if new.variant else "its"
    lines["candidate"] += f"; {whose} own verdict is {found.candidate_verdict}"
    if paired.tango95 and paired.delta is not None:
        change, low, high = map(_change_words, (paired.delta, *paired.tango95))
        lines["change"] = (
            f"{change} over {paired.pairs:,} pairs (95%: {low} to {high}); McNemar p = {paired.mcnemar:.3g}"
        )
    changes = (f"{count:,} {change.replace('_', ' ')}" for change, count in found.counts.items() if count)
    lines["cases"] = ", ".join(changes) or "none changed"
    means = [
        _mean_change_words(name, old.scores[name], mean) for name, mean in new.scores.items() if name in old.scores
    ]
    if means:
        lines["means"] = ", ".join(means)
    lines["cost"] = f"{cost_text(old.cost)} to {cost_text(new.cost)}"
    if None not in (old.median_latency_ms, new.median_latency_ms):
        lines["latency"] = f"median {old.median_latency_ms:,} ms to {new.median_latency_ms:,} ms"
    if found.changed_graders:
        lines["graders"] = f"changed for {', '.join(found.changed_graders)}"
    if found.suite_changed:
        lines["suite"] = "its digest changed"
    return lines
