"""Says which slices of a run a row is in, from the fingerprints of its tags."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from evalledger_kernel.tags import tag_fingerprint
from evalledger_schemas.conditions import CaseCondition, Condition
from evalledger_schemas.events import NO_GROUP
from evalledger_schemas.policy import Policy

MAX_GROUPS = 1_000
_REMEMBERED_TAGS = 4_096

RowTags = Mapping[str, Sequence[str]]
# Each key's fingerprint, with those of the values that match.
Match = tuple[tuple[str, frozenset[str]], ...]


def _match_of(wanted: Mapping[str, Sequence[str]] | None) -> Match:
    return tuple(
        (tag_fingerprint(key), frozenset(map(tag_fingerprint, values))) for key, values in (wanted or {}).items()
    )


def _matches(match: Match, tags: RowTags) -> bool:
    return all(not values.isdisjoint(tags.get(key, ())) for key, values in match)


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
        return cls(_match_of(condition.where), _match_of(condition.where_not), each)

    @property
    def keys(self) -> list[str]:
        """The tags that it reads."""
        return [*(key for key, _ in (*self.where, *self.where_not)), *([self.each] if self.each else [])]

    def holds(self, tags: RowTags) -> bool:
        """Says whether a case with these tags is selected."""
        return _matches(self.where, tags) and not (self.where_not and _matches(self.where_not, tags))

    def groups(self, tags: RowTags) -> Sequence[str]:
        """Returns the groups of `each` that a case is in. The cases that lack the tag are a group too."""
        return (tags.get(self.each) or [NO_GROUP]) if self.each else []


class Slice(NamedTuple):
    """The cases that a selection holds or, with `group`, one group of them."""

    selection: Selection
    group: str | None = None


EVERY_CASE = Slice(Selection())


class Slicer:
    """Finds the slices of a policy's rules that a row is in. Rows with the same tags share the work."""

    def __init__(self, policy: Policy) -> None:
        selections = [EVERY_CASE.selection, *(Selection.of(rule.condition) for rule in policy.rules)]
        self._selections = list(dict.fromkeys(selections))
        self._keys = list(dict.fromkeys(key for selection in selections for key in selection.keys))
        self._remembered = lru_cache(_REMEMBERED_TAGS)(self._slices_by_values)
        self.ungrouped: set[Selection] = set()

    def slices_of(self, tags: RowTags | None) -> frozenset[Slice]:
        found = tags or {}
        return self._remembered(*[tuple(found.get(key, ())) for key in self._keys])

    def stop_grouping(self, selection: Selection) -> None:
        """Gives no more groups of a selection, which has too many."""
        self.ungrouped.add(selection)
        self._remembered.cache_clear()

    def _slices_by_values(self, *values: tuple[str, ...]) -> frozenset[Slice]:
        return frozenset(self._slices(dict(zip(self._keys, values, strict=True))))

    def _slices(self, tags: RowTags) -> Iterator[Slice]:
        for selection in self._selections:
            if selection.holds(tags):
                yield Slice(selection)
                if selection not in self.ungrouped:
                    yield from (Slice(selection, group) for group in selection.groups(tags))
