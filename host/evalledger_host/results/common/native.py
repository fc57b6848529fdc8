"""The rows and runs that a reader returns, and the conversions that every reader needs.

"Native" means as the framework wrote it, before it is digested and signed. In the conversions, a value that is absent,
not finite or of the wrong kind becomes None, which means unknown.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from evalledger_schemas.base import MAX_SAFE_INTEGER
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.events import AttemptStatus
from evalledger_schemas.retention import MAX_TRACES_AN_ANSWER
from evalledger_schemas.rows import Outcome, Score

_MAX_USD = 10**9
_TRACE = re.compile(r"([0-9a-f]{32})|00-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


class FrameworkModel(BaseModel):
    """The base of a model of a framework's JSON. It is strict about the fields that it names, and ignores the rest."""

    model_config = ConfigDict(strict=True, extra="ignore", defer_build=True)


class CamelCaseModel(FrameworkModel):
    """The same, for a framework whose keys are in camelCase."""

    model_config = ConfigDict(alias_generator=to_camel)


ModelT = TypeVar("ModelT", bound=FrameworkModel)


class NativeVariantParts(NamedTuple):
    """What a variant is made of, as any JSON. It is digested into a `VariantParts`."""

    model: Any
    prompt: Any
    position: int | None = None


class RowIdentity(NamedTuple):
    """Identifies a row where the framework numbers no trials, so that one which is given twice is refused.

    Each part is any JSON. A `case` may be in only one file of a run. A `trial`, unless it is None, may occur only once.
    """

    case: Any
    trial: Any


@dataclass(slots=True, kw_only=True)
class NativeRow:
    """One trial of one case, as a reader found it. A field of type `Any` holds any JSON."""

    input: Any
    output: Any
    outcome: Outcome
    # The words that explain the outcome.
    detail: str | None = None
    # The case's name. Leave out one that only gives its position: a case with no name is known by its input.
    name: str | None = None
    expected: Any = None
    # Whatever defines the case besides its input and what is expected.
    case_settings: Any = None
    metadata: Any = None
    # The metadata from which the case's tags are taken: what the suite states before the case runs, and what the run
    # may have written. A change in the first makes the case an edited one.
    tags: Any = None
    run_tags: Any = None
    # Whether the case ended before it could record all of its `run_tags`.
    may_lack_tags: bool = False

    # The model or prompt that answered, where a run tries several, and its name for people.
    variant: Any = None
    variant_label: str = ""
    # The other names that a rule's `where` may call the variant by, such as its model's.
    variant_names: Sequence[str] = ()
    variant_parts: NativeVariantParts | None = None
    # A model's name or a column's number. A variant is split by it if one case was answered under two of them.
    subvariant: str | int | None = None

    # Tells apart twins, which are different cases that look the same.
    twin_key: str = ""
    # Orders the trials of one case, and no two of them may share it. Where the framework has no such number, give
    # `identity` instead. With neither, a row that is given twice counts twice.
    trial_order: int | None = None
    identity: RowIdentity | None = None

    scores: dict[str, Score] = field(default_factory=dict)
    # The scores that the suite itself names. Any other may be named after an answer, so only its digest is signed.
    configured_scores: Collection[str] = ()
    # The settings that decide the outcome, such as scorers, thresholds and a judge's model; then those of each score.
    # Neither may hold anything that differs between two runs of an unchanged suite, because a case whose grader
    # differs from its baseline's cannot be compared with it.
    grader: Any = None
    score_graders: Mapping[str, Any] = field(default_factory=dict)

    # One entry in US dollars for each thing that was paid for, or None where its price is unknown.
    prices: Sequence[Fraction | None] = ()
    input_tokens: int | None = None
    output_tokens: int | None = None
    latency_ms: int | None = None
    # Whether the framework took the answer from its cache.
    cached: bool = False
    # Whether it failed by an exception, which the sandbox may have caused.
    failed_by_exception: bool = False
    # The trace that the suite's code recorded while it answered, or a list that ends with the answer's own.
    traceparent: Any = None


@dataclass(frozen=True)
class NativeRun:
    """What one result file says of its run as a whole. None means that the file does not say."""

    status: AttemptStatus = "succeeded"
    cause: str | None = None
    framework_version: str | None = None
    # How many rows a whole run has. Never take it from the rows that are there, or a short run would look whole.
    planned: int | None = None
    # How many rows the file lacks of a plan that was stated for it alone. Nothing else may make up for them.
    lost: int = 0
    # How many trials each case has.
    trials: int | None = None
    variants: int | None = None
    # Files with equal keys are shards of one plan, which is then counted once.
    plan_key: object = field(default_factory=object)
    # Why the run did not succeed, in words.
    explanation: str = ""
    # What the user should know about this file's rows, and the verdict does not say.
    remarks: Sequence[str] = ()


def malformed(where: str, what: str) -> BadInputError:
    """Returns the error for a result file that cannot be read. `where` names the file, and the line if it is known."""
    return BadInputError("malformed_result", f"{where}: {what}")


def parse(model: type[ModelT], value: Any, where: str) -> ModelT:
    """Validates a JSON value as the model, and raises `malformed` if it does not fit."""
    try:
        parsed: ModelT = model.__pydantic_validator__.validate_python(value)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"])) or "the value"
        raise malformed(where, f"not what the framework writes ({place}: {first['msg']})") from None
    return parsed


def _finite(value: Any) -> float | None:
    if type(value) not in (int, float) or not abs(value) < 1e308:
        return None
    return float(value)


@lru_cache(4_096)
def _decimal_text(number: float) -> str:
    return f"{Decimal(repr(number + 0.0)).normalize():f}"


def number_text(value: Any) -> str | None:
    """Returns a number as the shortest decimal that reads back as the same double."""
    return None if (number := _finite(value)) is None else _decimal_text(number)


@lru_cache(4_096)
def shared_score(value: str | None, passed: bool | None) -> Score:
    """Returns a score. Most rows repeat a few, so each of those is built and validated only once."""
    return Score(value=value, passed=passed)


def price(value: Any) -> Fraction | None:
    """Returns a price in US dollars. It keeps 15 digits, which drops the noise of the framework's binary arithmetic."""
    if (number := _finite(value)) is None or not 0 <= number < _MAX_USD:
        return None
    return Fraction(f"{number:.15g}")


def whole_number(value: Any, scale: int = 1) -> int | None:
    """Returns a count or a duration as a whole number, multiplied by `scale` and rounded up."""
    if (number := _finite(value)) is None or not 0 <= number * scale <= MAX_SAFE_INTEGER:
        return None
    return math.ceil(round(number * scale, 6))


def whole_sum(values: Iterable[Any]) -> int | None:
    """Returns the sum of some counts, or None if there are none or any is unknown."""
    counts = [whole_number(value) for value in values]
    return whole_number(sum(filter(None, counts))) if counts and None not in counts else None


def traces_in(traceparent: Any) -> list[str]:
    """Returns the distinct trace ids in a `traceparent` or a list of them, or none at all if any is not valid."""
    given = traceparent if isinstance(traceparent, list) else [traceparent]
    found = [_TRACE.fullmatch(one) if isinstance(one, str) else None for one in given[: MAX_TRACES_AN_ANSWER + 1]]
    traces = [one[1] or one[2] for one in found if one]
    if len(traces) != len(given) or len(given) > MAX_TRACES_AN_ANSWER:
        return []
    # The last of each repeated id stays, so the list still ends with the answer's own.
    return list(dict.fromkeys(reversed(traces)))[::-1]


def field_of(value: Any, name: str) -> Any:
    """Returns a field of what may be a JSON object, or None if it is not one or lacks the field."""
    return value.get(name) if isinstance(value, dict) else None


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(assertions: Any) -> list[Any]:
    return assertions if isinstance(assertions, list) else []
