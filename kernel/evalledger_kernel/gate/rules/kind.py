"""What a gate rule's module declares. No field has a default, so none can be forgotten."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Generic, TypeVar

from evalledger_kernel.gate.inputs import CaseScope, GateInput, RuleScope
from evalledger_kernel.gate.reasons import Message
from evalledger_schemas.conditions import Condition
from evalledger_schemas.events import Reason

C = TypeVar("C", bound=Condition)


@dataclass(frozen=True, kw_only=True)
class RunRule(Generic[C]):
    """A kind of rule that is evaluated once, on the whole run.

    `condition` is its model in the policy schema. That model's `READS` tells the gate which score to check the
    coverage of, and whether to load a baseline or labels. `evaluate` yields nothing if the rule is met. `messages`
    has the words for each code that it can yield; see `fill_message`.
    """

    condition: type[C]
    evaluate: Callable[[C, GateInput], Iterator[Reason]]
    messages: Mapping[str, Message]


@dataclass(frozen=True, kw_only=True)
class CaseRule(Generic[C]):
    """A kind of rule that is evaluated on the cases of each slice that it selects, with all their variants together.

    It has a `RunRule`'s fields.
    """

    condition: type[C]
    evaluate: Callable[[C, CaseScope], Iterator[Reason]]
    messages: Mapping[str, Message]


@dataclass(frozen=True, kw_only=True)
class VariantRule(Generic[C]):
    """A kind of rule that each variant must meet alone in each slice that it selects, unless the policy pools them.

    It has a `RunRule`'s fields, and two more. `measure` returns the figure that a decision records for each variant,
    or None if that is unknown. `describe` puts a recorded figure into words.
    """

    condition: type[C]
    evaluate: Callable[[C, RuleScope], Iterator[Reason]]
    messages: Mapping[str, Message]
    measure: Callable[[C, RuleScope], Fraction | int | None]
    describe: Callable[[C, str | None], str]
