"""Evaluators, plans and tool rules, as people write them.

A stored evaluator leaves out every default, and is read with these models for ever: a check here is never tightened.
"""

from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, ValidationError, model_serializer, model_validator

from evalledger_schemas.base import TOOL_ID, Digest, Document, ToolId
from evalledger_schemas.typed import AnyCase, Flag, Number, Positive, Text, TypedName

MAX_STAGES = 10
MAX_IMPORT_BYTES = 16 << 20
MAX_VERSION = 999_999
MAX_RESPONSE_BYTES = 256 << 10

EvaluatorId = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_.-]{0,63}$")]
ConnectorName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.-]{1,32}$")]
ToolName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_./-]{1,96}$")]
ModelName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_./:@-]{1,96}$")]
Resource = Annotated[str, StringConstraints(pattern=rf"^({TOOL_ID}|model:[A-Za-z0-9_./:@-]{{1,96}})$")]
Pointer = Annotated[str, StringConstraints(max_length=1_024, pattern=r"^(/([^~/]|~[01])*)*$")]
Version = Annotated[Positive, Field(le=MAX_VERSION)]
TimeoutMs = Annotated[Positive, Field(le=3_600_000)]

EvaluatorKind = Literal["tool_validator", "assertion", "judge"]
EvidenceFrom = Literal["generation", "enrichment"]
Operator = Literal[
    "equals",
    "contains",
    "matches",
    "schema",
    "lessThan",
    "atMost",
    "greaterThan",
    "atLeast",
    "exists",
    "called",
    "calledInOrder",
]


def _wrong_key(key: str, message: str) -> ValidationError:
    """Returns an error for a model's validator to raise. It is placed at one of the model's keys."""
    context = {"error": ValueError(message)}
    return ValidationError.from_exception_data(
        key, [{"type": "value_error", "loc": (key,), "input": None, "ctx": context}]
    )


class Category(Document):
    """One value of a categorical score."""

    label: TypedName
    value: Number


class ScoreDefinition(Document):
    """A score's name, type and range, and which of its values pass.

    A value passes at or over `passAt`, and at or under `passAtMost`. True counts as 1, and passes unless those bounds
    say otherwise.
    """

    name: TypedName
    type: Annotated[Literal["boolean", "numeric", "categorical"], AnyCase]
    min: Number | None = None
    max: Number | None = None
    categories: list[Category] = Field(default=[], max_length=100)
    pass_at: Number | None = None
    pass_at_most: Number | None = None

    @property
    def bounds(self) -> tuple[str, str]:
        values = sorted((category.value for category in self.categories), key=Decimal)
        return (values[0], values[-1]) if values else (self.min or "0", self.max or "1")

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        for key, bound in (("min", self.min), ("max", self.max)):
            if (bound is not None) != (self.type == "numeric"):
                raise _wrong_key(key, "a numeric score has `min` and `max`, and no other type has either")
        if bool(self.categories) != (self.type == "categorical"):
            raise _wrong_key("categories", "a categorical score has `categories`, and no other type has them")
        if len({category.label for category in self.categories}) < len(self.categories):
            raise _wrong_key("categories", "two categories have the same label")
        lowest, highest = self.bounds
        if Decimal(lowest) >= Decimal(highest):
            if self.categories:
                raise _wrong_key("categories", "the categories need at least two different numbers")
            raise _wrong_key("max", f"the highest value must be more than the lowest, which is {lowest}")
        return self

    @model_validator(mode="after")
    def _says_what_passes(self) -> Self:
        lowest, highest = self.bounds
        if self.pass_at is None and self.pass_at_most is None and self.type != "boolean":
            raise _wrong_key("passAt", "say what passes, with `passAt` or `passAtMost`")
        for key, bound in (("passAt", self.pass_at), ("passAtMost", self.pass_at_most)):
            if bound is not None and not Decimal(lowest) <= Decimal(bound) <= Decimal(highest):
                raise _wrong_key(key, f"{bound} is outside the score's range, which is {lowest} to {highest}")
        if self.pass_at and self.pass_at_most and Decimal(self.pass_at) > Decimal(self.pass_at_most):
            raise _wrong_key("passAtMost", f"nothing could pass: this is less than `passAt`, which is {self.pass_at}")
        return self


class Operand(Document):
    """A value that is either written out (`value`) or taken from the answer's context (`fromPointer`)."""

    from_pointer: Pointer | None = None
    value: Any = None

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.from_pointer is None) != ("value" in self.model_fields_set):
            raise ValueError("give either `fromPointer` or `value`")
        return self

    @model_serializer
    def _as_written(self) -> dict[str, Any]:
        return {"value": self.value} if self.from_pointer is None else {"fromPointer": self.from_pointer}


class ToolValidator(Document):
    """Grades an answer by calling an MCP tool."""

    tool_resource_id: ToolId
    schema_hash: Digest
    arguments: dict[Text, Operand] = Field(default={}, max_length=100)
    timeout_ms: TimeoutMs = 30_000
    max_response_bytes: Annotated[Positive, Field(le=MAX_RESPONSE_BYTES)] = MAX_RESPONSE_BYTES


class Assertion(Document):
    """Grades an answer by comparing one part of it, or of its evidence, with an expected value."""

    pointer: Pointer
    operator: Operator
    expected: Operand | None = None
    negate: Flag = False
    parse_json: list[Pointer] = Field(
        default=[], max_length=10, description="The places whose text is read as JSON first, such as `/output`."
    )

    @model_validator(mode="after")
    def _has_what_it_compares(self) -> Self:
        if (self.expected is None) != (self.operator == "exists"):
            raise _wrong_key("expected", "every operator but `exists` needs `expected`, such as {value: 1}")
        return self


class Judge(Document):
    """Grades an answer by asking a model."""

    model: ModelName
    template: Text
    max_output_tokens: Annotated[Positive, Field(le=32_768)] = 1_024
    timeout_ms: TimeoutMs = 60_000


Criteria = ToolValidator | Assertion | Judge


class Evaluator(Document):
    """Gives each answer one score, by exactly one of `toolValidator`, `assertion` and `judge`."""

    id: EvaluatorId
    score: ScoreDefinition
    tool_validator: ToolValidator | None = None
    assertion: Assertion | None = None
    judge: Judge | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if [self.tool_validator, self.assertion, self.judge].count(None) != 2:
            raise ValueError("give exactly one of `toolValidator`, `assertion` and `judge`")
        return self

    @property
    def criteria(self) -> Criteria:
        criteria = self.tool_validator or self.assertion or self.judge
        assert criteria
        return criteria


class EvaluatorFile(Document):
    """Several evaluators, which are saved together or not at all."""

    evaluators: list[Evaluator] = Field(min_length=1, max_length=500)


class PlannedStage(Document):
    """One version of an evaluator in a grading plan."""

    evaluator_id: EvaluatorId
    version: Version
    evidence_from: Annotated[EvidenceFrom, AnyCase] = "generation"


class GradingPlan(Document):
    """The evaluators that grade each answer: an optional enrichment, which gathers evidence, and then the judges."""

    enrichment: PlannedStage | None = None
    judges: list[PlannedStage] = Field(default=[], max_length=MAX_STAGES)

    @property
    def stages(self) -> list[PlannedStage]:
        return [self.enrichment, *self.judges] if self.enrichment else self.judges

    @model_validator(mode="after")
    def _can_be_followed(self) -> Self:
        if not 0 < len(self.stages) <= MAX_STAGES:
            raise ValueError(f"a plan has 1 to {MAX_STAGES} stages")
        if len({stage.evaluator_id for stage in self.stages}) < len(self.stages):
            raise ValueError("an evaluator is in the plan twice")
        if self.enrichment and self.enrichment.evidence_from == "enrichment":
            raise ValueError("the enrichment cannot take its evidence from itself")
        if not self.enrichment and any(stage.evidence_from == "enrichment" for stage in self.judges):
            raise ValueError("a judge takes its evidence from the enrichment, and the plan has none")
        return self


class ToolRule(Document):
    """A team's rule for calls to one tool or model."""

    deny: Flag = False
    arguments: dict[Text, Any] = Field(default={}, description="Sent in place of the evaluator's own.")
    redact: list[Pointer] = Field(default=[], description="Into the tool's result.")


class ToolRules(Document):
    """A team's rules for calls to tools and models, by id."""

    rules: dict[Resource, ToolRule] = Field(max_length=170)
