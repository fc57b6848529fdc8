"""Says which slices of a run a case is in, from the fingerprints of its tags."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from evalledger_kernel.gate.tally import CompactRow
from evalledger_kernel.tags import UNKNOWN, VARIANT, tag_fingerprint, tag_values
from evalledger_schemas.conditions import CaseCondition, Condition
from evalledger_schemas.events import NO_GROUP
from evalledger_schemas.policy import Policy
from evalledger_schemas.rows import Row

MAX_GROUPS = 1_000
_REMEMBERED_TAGS = 4_096

# A variant has several names among a row's tags, so `each: variant` goes by the start of its key instead.
BY_VARIANT = "variant"

# The values of each key that is read.
CaseTags = Mapping[str, Sequence[str]]
# Each key's fingerprint, with those of the values that match.
Match = tuple[tuple[str, frozenset[str]], ...]


def _match_of(wanted: Mapping[str, Sequence[str]] | None) -> Match:
    return tuple(
        (tag_fingerprint(key), frozenset(map(tag_fingerprint, values))) for key, values in (wanted or {}).items()
    )


def _matches(match: Match, tags: CaseTags) -> bool | None:
    """Says whether a case has one of the values under every key, or returns None if its unknown tags would decide."""
    unmatched = [tags[key] for key, values in match if values.isdisjoint(tags[key])]
    if not unmatched:
        return True
    return None if all(UNKNOWN in values for values in unmatched) else False


def _tag_values(row: Row | CompactRow, key: str) -> tuple[str, ...]:
    if key == BY_VARIANT:
        return (row.variant.removeprefix("sha256:")[: len(UNKNOWN)],)
    return tuple(tag_values(row.tags, key))


def _case_values(trials: Sequence[Row | CompactRow], key: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(value for row in trials for value in _tag_values(row, key)))


class Selection(NamedTuple):
    """A rule's `where`, `whereNot` and `each`, as fingerprints. With none of them, it selects every case."""

    where: Match = ()
    where_not: Match = ()
    each: str | None = None

    @classmethod
    def of(cls, condition: Condition) -> "Selection":
        if not isinstance(condition, CaseCondition):
            return cls()
        each = tag_fingerprint(condition.each) if condition.each else None
        return cls(_match_of(condition.where), _match_of(condition.where_not), BY_VARIANT if each == VARIANT else each)

    @property
    def keys(self) -> list[str]:
        """The tags that it reads."""
        return [*(key for key, _ in (*self.where, *self.where_not)), *([self.each] if self.each else [])]

    def tags_of(self, trials: Sequence[Row | CompactRow]) -> CaseTags:
        """Returns the tags that it reads of a case, which has those of all its trials."""
        return {key: _case_values(trials, key) for key in self.keys}

    def holds(self, tags: CaseTags) -> bool | None:
        """Says whether a case is selected, or returns None if its unknown tags would decide."""
        is_wanted = _matches(self.where, tags)
        is_left_out = _matches(self.where_not, tags) if self.where_not else False
        if is_wanted is False or is_left_out:
            return False
        return None if None in (is_wanted, is_left_out) else True

    def groups(self, tags: CaseTags) -> Sequence[str]:
        """Returns the groups of `each` that a case is in. The cases that lack the tag are a group too."""
        return (tags[self.each] or [NO_GROUP]) if self.each else []


class Slice(NamedTuple):
    """The cases that a selection holds or, with `group`, one group of them.

    The group `UNKNOWN` has the cases that may be selected, or may be in other groups, for all that their tags say.
    """

    selection: Selection
    group: str | None = None


EVERY_CASE = Slice(Selection())


class Slicer:
    """Finds the slices of a policy's rules that a case is in. Cases with the same tags share the work."""

    def __init__(self, policy: Policy) -> None:
        selections = [EVERY_CASE.selection, *(Selection.of(rule.condition) for rule in policy.rules)]
        self._selections = list(dict.fromkeys(selections))
        self._keys = list(dict.fromkeys(key for selection in selections for key in selection.keys))
        self._remembered = lru_cache(_REMEMBERED_TAGS)(self._slices_by_values)
        self.ungrouped: set[Selection] = set()

    def slices_of(self, trials: Sequence[Row | CompactRow]) -> frozenset[Slice]:
        if len(trials) == 1:  # Most cases have one trial, and this is called for every case.
            return self._remembered(*[_tag_values(trials[0], key) for key in self._keys])
        return self._remembered(*[_case_values(trials, key) for key in self._keys])

    def stop_grouping(self, selection: Selection) -> None:
        """Gives no more groups of a selection, which has too many."""
        self.ungrouped.add(selection)
        self._remembered.cache_clear()

    def _slices_by_values(self, *values: tuple[str, ...]) -> frozenset[Slice]:
        return frozenset(self._slices(dict(zip(self._keys, values, strict=True))))

    def _slices(self, tags: CaseTags) -> Iterator[Slice]:
        for selection in self._selections:
            is_held = selection.holds(tags)
            if is_held is None:
                yield Slice(selection, UNKNOWN)
            elif is_held:
                yield Slice(selection)
                if selection not in self.ungrouped:
                    yield from (Slice(selection, group) for group in selection.groups(tags))
