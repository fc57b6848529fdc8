"""The base of every gate rule's settings."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from evalledger_schemas.base import Document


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


class CaseCondition(Condition):
    """The settings of a rule over cases, which may be held to a slice of them."""

    READS = Reads(score=None, baseline=False, labels=False)
