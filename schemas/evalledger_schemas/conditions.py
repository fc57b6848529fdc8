"""The base of every gate rule's settings."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BeforeValidator, Field, StringConstraints, WithJsonSchema

from evalledger_schemas.base import Document, omitted_if_none

MAX_WHERE_KEYS = 20
MAX_WHERE_VALUES = 200


def _tag_text(value: object) -> object:
    """Returns a number or a flag as text, which is how a tag is matched."""
    if isinstance(value, str | int | float):
        if not str(value).strip():
            raise ValueError("a tag's key or value cannot be empty")
        return str(value).strip()
    raise ValueError("write a word or a number here; a nested key is written with dots, as in `user.tier`")


def _some_tags(value: object) -> object:
    if not (isinstance(value, dict) and value):
        raise ValueError("give a tag and its value, such as {category: safety}")
    return value


_TagText = Annotated[str, StringConstraints(max_length=1_000, pattern=r"^[^\x00]*$"), BeforeValidator(_tag_text)]
_TagValues = Annotated[
    list[_TagText],
    Field(min_length=1, max_length=MAX_WHERE_VALUES),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    WithJsonSchema({"type": ["string", "number", "boolean", "array"]}),
]
Where = Annotated[dict[_TagText, _TagValues], Field(max_length=MAX_WHERE_KEYS), BeforeValidator(_some_tags)]


class Reads(NamedTuple):
    """What a kind of rule reads. The gate loads these inputs, and checks that each is complete.

    `score` is "results" if the rule reads whether a score passed, "values" if it reads the score's number, and None
    if it reads no score. The condition's `score` field names that score; without one, it is the rows' own outcome.
    """

    score: Literal["results", "values"] | None
    baseline: bool
    labels: bool


class Condition(Document):
    """The settings of one kind of gate rule. Each subclass must declare `READS`, and have a field in `Rule`."""

    READS: ClassVar[Reads]

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if "READS" not in vars(cls):
            raise TypeError(f"{cls.__name__} must declare READS, so that the gate checks its inputs")

    @property
    def named_score(self) -> str | None:
        """The score that the rule names, if it has a `score` field and that is set."""
        return getattr(self, "score", None)

    @property
    def named_cases(self) -> Sequence[str]:
        """The cases that the rule names. The gate keeps each one's trials, and counts the others only in total."""
        return ()

    @property
    def tag_keys(self) -> list[str]:
        """The tags that the rule selects or groups cases by."""
        return []

    @property
    def is_sliced(self) -> bool:
        """Whether the rule reads the cases' tags."""
        return bool(self.tag_keys)


class CaseCondition(Condition):
    """The settings of a rule over cases, which may be held to a slice of them."""

    READS = Reads(score=None, baseline=False, labels=False)

    where: Where | None = omitted_if_none("Selects the cases that have, under every key, one of its values.")
    where_not: Where | None = omitted_if_none("Leaves out the cases that the same `where` would select.")
    each: _TagText | None = omitted_if_none("Groups the cases by this tag, and holds every group to the rule.")

    @property
    def tag_keys(self) -> list[str]:
        return [*(self.where or ()), *(self.where_not or ()), *([self.each] if self.each else [])]
