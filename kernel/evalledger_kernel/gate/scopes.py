"""Finds the slices that a rule is held to, and the reasons why a slice or a quarantine cannot be relied on."""

from collections.abc import Iterator

from evalledger_kernel.gate.inputs import CaseScope, GateInput
from evalledger_kernel.gate.reasons import undecided
from evalledger_kernel.gate.slices import EVERY_CASE, MAX_GROUPS, Selection, Slice
from evalledger_kernel.rows import key_of_reference
from evalledger_kernel.tags import UNKNOWN, VARIANT
from evalledger_schemas.conditions import Condition
from evalledger_schemas.events import NO_GROUP, Reason
from evalledger_schemas.policy import MustPass, Policy


def scopes_of(condition: Condition, run: GateInput) -> Iterator[tuple[dict[str, object], CaseScope]]:
    """Yields each set of cases that must meet a rule, with the fields that say which one a reason is about.

    An empty slice is left out, and so is one that cannot be worked out. `slice_doubts` reports both.
    """
    selection = Selection.of(condition)
    if not condition.is_sliced:
        yield {}, run.scope_of(EVERY_CASE)
    elif selection not in run.tallies.slicer.ungrouped:
        for group in sorted(run.tallies.groups[selection]) if selection.each else [None]:
            scope = run.scope_of(Slice(selection, group))
            if scope.cells:
                yield ({"group": group, "row": scope.cells[0].first_row} if group else {}), scope


def _cases_that_left(selection: Selection, run: GateInput) -> int:
    """Counts the cases that are selected only in the baseline though they were not edited: their variant changed."""
    if VARIANT not in selection.keys or run.is_suite_approved:
        return 0
    return sum(
        not selection.holds(selection.tags_of(one.candidate.rows))
        for one in run.pairs(None)
        if one.baseline and one.candidate and selection.holds(selection.tags_of(one.baseline.rows))
    )


def _names_an_absent_tag(selection: Selection, run: GateInput) -> bool:
    """Says whether `each` or `whereNot` names a tag that no case has. A misspelt key would pool the cases."""
    has_no_group = bool(selection.each) and run.tallies.groups[selection] == [NO_GROUP]
    return has_no_group or any(key in run.tallies.absent_keys for key, _ in selection.where_not)


def slice_doubts(condition: Condition, run: GateInput) -> Iterator[Reason]:
    """Yields a reason for each way in which a rule's slice may not hold the cases that it was meant to."""
    selection = Selection.of(condition)
    selected = run.scope_of(Slice(selection))
    if unplaced := run.unplaced_rows(selection):
        yield undecided("tags_unknown", unplaced, 0)
    elif not selected.cells:
        yield undecided("slice_empty", 0, None)
    elif selection in run.tallies.slicer.ungrouped:
        yield undecided("too_many_groups", None, MAX_GROUPS)
    elif _names_an_absent_tag(selection, run):
        yield undecided("tag_missing", None, None)
    if missing := run.missing_from(selected.cells):
        yield undecided("slice_incomplete", missing, 0)
    if left := _cases_that_left(selection, run):
        yield undecided("cases_left_slice", left, 0)


def _required_cases(rule: MustPass, run: GateInput) -> set[str | None]:
    """Returns the keys of the cases that a `mustPass` names or, of those on the quarantine's list, may select."""
    if rule.cases:
        return set(map(key_of_reference, rule.cases))
    slices = (Slice(Selection.of(rule), group) for group in (None, UNKNOWN))
    return {cell.listed_case for one in slices for cell in run.tallies.cells.get(one, ())}


def quarantine_doubts(policy: Policy, run: GateInput) -> Iterator[Reason]:
    """Yields a reason if a quarantined case must pass or did not run, or if no other case did."""
    if not (run.quarantined and run.cells):
        return
    rules = (rule.must_pass for rule in policy.rules if rule.must_pass)
    required = {key for rule in rules for key in _required_cases(rule, run)}
    if both := [place for key, place in run.quarantined.items() if key in required]:
        yield undecided("must_pass_quarantined", len(both), 0, both)
    recorded = {cell.listed_case for cell in run.cells}
    if absent := [place for key, place in run.quarantined.items() if key not in recorded and key not in required]:
        yield undecided("quarantined_case_missing", len(absent), 0, absent)
    if not run.scope_of(EVERY_CASE).cells:
        yield undecided("all_quarantined", len(run.quarantined), None)
