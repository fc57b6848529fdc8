"""The gate policy, as it is written in `gate.yaml` and as it is pinned in a workflow version."""

from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Annotated, Any, Literal, Self
from unicodedata import normalize

from pydantic import BeforeValidator, Field, GetJsonSchemaHandler, model_validator

from evalledger_schemas.agreement import MAX_CALIBRATION_PASSES, Agreement
from evalledger_schemas.base import Document, HostScope, Origin
from evalledger_schemas.conditions import CaseCondition, Condition, Reads
from evalledger_schemas.paired_conditions import CostRatio, LatencyRatio, MeanNonInferior
from evalledger_schemas.quarantine import MAX_QUARANTINED, QuarantinedCase
from evalledger_schemas.typed import Amount, AnyCase, Flag, Number, Positive, Share, Text, TypedName

# These keep the largest possible decision inside one event.
MAX_RULES = 50
MAX_NAMED_CASES = 2_000


class PassRate(CaseCondition):
    """Requires that at least `min` of the planned cases pass."""

    READS = Reads(score="results", baseline=False, labels=False)

    min: Share
    score: TypedName | None = None


class MustPass(CaseCondition):
    """Requires that certain cases pass. They are given by their names or keys, or by their tags."""

    READS = Reads(score="results", baseline=False, labels=False)

    cases: list[Text] = Field(default=[])
    score: TypedName | None = None

    @model_validator(mode="after")
    def _says_which_cases(self) -> Self:
        if not (self.cases or self.is_sliced):
            raise ValueError("say which cases must pass, with at least one name in `cases` or with `where`")
        if self.cases and self.each:
            raise ValueError("remove `each`: the cases that are named must pass, whatever their group")
        return self

    @property
    def named_cases(self) -> Sequence[str]:
        return self.cases


class Mean(CaseCondition):
    """Requires the mean of a named score to be within bounds."""

    READS = Reads(score="values", baseline=False, labels=False)

    score: TypedName
    min: Number | None = None
    max: Number | None = None

    @model_validator(mode="after")
    def _has_usable_bounds(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both")
        if self.min is not None and self.max is not None and Decimal(self.min) > Decimal(self.max):
            raise ValueError("`min` is above `max`")
        return self


class Latency(CaseCondition):
    """Limits a nearest-rank percentile of the rows' latency."""

    READS = Reads(score=None, baseline=False, labels=False)

    percentile: Number = "95"
    max_ms: Amount

    @model_validator(mode="after")
    def _is_a_percentile(self) -> Self:
        if not 0 < Decimal(self.percentile) <= 100:
            raise ValueError("`percentile` must be above 0 and at most 100")
        return self


class CostLimit(Condition):
    """Limits the whole cost of the run."""

    READS = Reads(score=None, baseline=False, labels=False)

    max_usd: Amount


class Provenance(Condition):
    """Requires the run to have been made in a certain place and way."""

    READS = Reads(score=None, baseline=False, labels=False)

    origin: Annotated[Origin, AnyCase] | None = None
    isolation: Annotated[Literal["sandbox"], AnyCase] | None = None
    hosts: Annotated[list[Annotated[HostScope, AnyCase]], Field(min_length=1)] | None = None
    subject: Annotated[Literal["separate"], AnyCase] | None = None

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if all(value is None for _, value in self):
            raise ValueError("give at least one of `origin`, `isolation`, `hosts` and `subject`")
        return self


class Regressions(CaseCondition):
    """Limits the number of cases that passed in the baseline and fail in this run."""

    READS = Reads(score="results", baseline=True, labels=False)

    max: Annotated[int, Field(strict=False, ge=0, le=1_000_000_000)]
    score: TypedName | None = None


class NonInferior(CaseCondition):
    """Requires 95% confidence that the pass rate is less than `margin` below the baseline's."""

    READS = Reads(score="results", baseline=True, labels=False)

    margin: Share
    score: TypedName | None = None

    @model_validator(mode="after")
    def _can_be_shown(self) -> Self:
        if not 0 < Decimal(self.margin) < 1:
            raise ValueError("`margin` must be above 0 and under 1; for no drop at all, use `regressions`")
        return self


class Review(CaseCondition):
    """Requires a person to have labelled at least `min` of the planned rows."""

    READS = Reads(score=None, baseline=False, labels=True)

    score: TypedName | None = None
    min: Share = "1"


class Rule(Document):
    """One rule of a policy: exactly one condition, under the key that names its kind."""

    pass_rate: PassRate | None = None
    must_pass: MustPass | None = None
    mean: Mean | None = None
    latency: Latency | None = None
    cost: CostLimit | None = None
    provenance: Provenance | None = None
    regressions: Regressions | None = None
    non_inferior: NonInferior | None = None
    mean_non_inferior: MeanNonInferior | None = None
    cost_ratio: CostRatio | None = None
    latency_ratio: LatencyRatio | None = None
    review: Review | None = None
    agreement: Agreement | None = None

    @model_validator(mode="after")
    def _has_one_condition(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError("each list item holds exactly one rule, with its settings")
        return self

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        generated = handler(schema)
        handler.resolve_ref_schema(generated).update(minProperties=1, maxProperties=1)
        return generated

    @property
    def condition(self) -> Condition:
        found: Condition = next(value for _, value in self if value is not None)
        return found


def _not_empty(rules: object) -> object:
    if rules is None or rules == []:
        raise ValueError("a policy needs at least one rule")
    return rules


class Policy(Document):
    """The rules that a run must meet to be released."""

    name: TypedName = "default"
    rules: Annotated[list[Rule], Field(min_length=1, max_length=MAX_RULES), BeforeValidator(_not_empty)]
    min_coverage: Share = "1"
    repeats: Annotated[Literal["all", "majority", "any"], AnyCase] = "all"
    not_applicable: Annotated[Literal["count", "exclude"], AnyCase] = Field(
        default="count", description="Whether a row that a grader found not applicable stays in that score's plan."
    )
    variants: Annotated[Literal["each", "pooled"], AnyCase] = Field(
        default="each", description="Whether each variant must meet a rate, a mean or a latency alone."
    )
    prefer_human_labels: Flag = False
    max_tries: Positive | None = Field(default=None, description="Runs and regrades of one subject on one suite.")
    max_gate_tries: Positive | None = Field(default=None, description="Those of any subject, since the last promotion.")
    quarantine: list[QuarantinedCase] = Field(
        default=[], max_length=MAX_QUARANTINED, description="Cases that still run, but that the rules leave out."
    )

    @property
    def tag_keys(self) -> list[str]:
        """The tags that the rules select or group cases by, as they were typed."""
        return [key for rule in self.rules for key in rule.condition.tag_keys]

    @property
    def is_sliced(self) -> bool:
        """Whether any rule reads the cases' tags."""
        return any(rule.condition.is_sliced for rule in self.rules)

    @property
    def scores(self) -> list[str | None]:
        """The scores that the rules measure, each once. None stands for the rows' own outcome."""
        conditions = (rule.condition for rule in self.rules)
        return list(dict.fromkeys(one.named_score for one in conditions if one.READS.score))

    @property
    def compared_scores(self) -> list[str | None]:
        """The scores that the rules compare with a baseline's."""
        conditions = (rule.condition for rule in self.rules)
        return list(dict.fromkeys(one.named_score for one in conditions if one.READS.score and one.READS.baseline))

    def rule_for_all_grades(self, graded: Collection[str]) -> int | None:
        """Returns the index of the rule that extends to all the `graded` scores, if there is one.

        A rule that every case must pass does so, unless some rule names one of those scores.
        """
        if any(rule.condition.named_score in graded for rule in self.rules):
            return None
        every_case = every_case_passes().rules[0]
        return self.rules.index(every_case) if every_case in self.rules else None

    def unread(self, graded: Collection[str]) -> list[str]:
        """Returns those of the `graded` scores that have no part in the verdict."""
        named = {rule.condition.named_score for rule in self.rules}
        return [name for name in graded if name not in named] if self.rule_for_all_grades(graded) is None else []

    @property
    def reads_baseline(self) -> bool:
        return any(rule.condition.READS.baseline for rule in self.rules)

    @property
    def reads_labels(self) -> bool:
        return self.prefer_human_labels or any(rule.condition.READS.labels for rule in self.rules)

    @model_validator(mode="after")
    def _names_few_enough_cases(self) -> Self:
        if sum(len(rule.condition.named_cases) for rule in self.rules) > MAX_NAMED_CASES:
            raise ValueError(f"`mustPass` rules may name {MAX_NAMED_CASES:,} cases in all")
        return self

    @model_validator(mode="after")
    def _names_few_enough_passes(self) -> Self:
        named = {name for rule in self.rules if rule.agreement for name in rule.agreement.calibration}
        if len(named) > MAX_CALIBRATION_PASSES:
            raise ValueError(f"`agreement` rules may name {MAX_CALIBRATION_PASSES} grading passes in all")
        return self

    @model_validator(mode="after")
    def _has_a_usable_quarantine(self) -> Self:
        required = {normalize("NFC", case) for rule in self.rules for case in rule.condition.named_cases}
        listed = set()
        for case in (normalize("NFC", one.case) for one in self.quarantine):
            if case in required:
                raise ValueError(f"`{case}` is in both `mustPass` and `quarantine`; take it out of one")
            if case in listed:
                raise ValueError(f"`{case}` is in `quarantine` twice")
            listed.add(case)
        return self


def every_case_passes() -> Policy:
    """Returns the default policy, which a workflow has if it names none."""
    return Policy(rules=[Rule(pass_rate=PassRate(min="1"))])
