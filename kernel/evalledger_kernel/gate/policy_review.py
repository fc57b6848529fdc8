"""Finds the mistakes in a policy's slices and quarantine that can be seen without a run."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from evalledger_kernel.gate.quarantine import is_past
from evalledger_kernel.gate.reasons import case_name
from evalledger_kernel.gate.slices import Selection
from evalledger_kernel.rows import key_of_reference
from evalledger_schemas.conditions import CaseCondition
from evalledger_schemas.policy import Policy


class PolicyIssue(NamedTuple):
    """A mistake, with its place in the policy. With `cannot_pass`, no run will pass until it is mended."""

    place: tuple[str | int, ...]
    message: str
    severity: Literal["cannot_pass", "warning"]


def _selects_nothing(selection: Selection) -> bool:
    """Says whether every case that `where` selects is one that `whereNot` leaves out."""
    return bool(selection.where_not) and all(
        any(key == own_key and own_values <= values for own_key, own_values in selection.where)
        for key, values in selection.where_not
    )


def _rule_issues(place: int, condition: CaseCondition) -> Iterator[PolicyIssue]:
    if _selects_nothing(Selection.of(condition)):
        yield PolicyIssue(("rules", place), "`whereNot` leaves out every case that `where` selects", "cannot_pass")
    for where in (condition.where or {}, condition.where_not or {}):
        for value in (value for values in where.values() for value in values if "," in value or "*" in value):
            message = f"`{case_name(value)}` is matched as one whole value; to match any of several, write [a, b]"
            yield PolicyIssue(("rules", place), message, "warning")


def policy_issues(policy: Policy, time: str) -> Iterator[PolicyIssue]:
    """Yields each mistake in a policy's slices, and in its quarantine as that stands at `time`."""
    for place, rule in enumerate(policy.rules):
        if isinstance(rule.condition, CaseCondition):
            yield from _rule_issues(place, rule.condition)
    required = {key_of_reference(case) for rule in policy.rules for case in rule.condition.named_cases}
    for place, entry in enumerate(policy.quarantine):
        name = case_name(entry.case)
        if is_past(entry.expires, time):
            message = f"the quarantine of `{name}` ended on {entry.expires}, so the case counts again"
            yield PolicyIssue(("quarantine", place), message, "warning")
        elif key_of_reference(entry.case) in required:
            message = f"`{name}` is also in `mustPass`, by its name or its key; take it out of one"
            yield PolicyIssue(("quarantine", place), message, "cannot_pass")
