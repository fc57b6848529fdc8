"""A row of results as it is signed, and the saved answer that stays outside the signature."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from evalledger_schemas.base import (
    Count,
    DecimalText,
    Digest,
    Document,
    Fingerprint,
    Name,
    Ordinal,
    Usd,
    omitted_if_none,
)

MAX_SCORES = 100
MAX_VARIANTS = 1_000

Outcome = Literal["passed", "failed", "errored", "unscored"]


class Score(Document):
    """One named score of a row. Null means unknown: no usable value, or no statement on whether it passes."""

    value: DecimalText | None
    passed: bool | None
    grader: Fingerprint | None = omitted_if_none("Identifies the settings that gave this score and judged it.")


class VariantParts(Document):
    """What a variant is made of, so that it still pairs with its baseline when one part has changed."""

    model: Fingerprint = Field(description="Identifies Promptfoo's provider, or Inspect's model, solver and arguments.")
    prompt: Fingerprint = Field(description="Identifies Promptfoo's prompt, or Inspect's task.")
    position: Count | None = Field(description="Its place among the run's variants, where the suite orders them.")


class Row(Document):
    """One trial of one case in one variant. Null means unknown, never zero."""

    case: Digest = Field(description="The digest of the case's name or, if it has none, of its input.")
    variant: Digest = Field(description="The digest of the provider and prompt, or the task and model.")
    definition: Digest = Field(description="The digest of the case's input, expectation and setting.")
    twin: Ordinal = Field(description="Counts the suite's cases that agree in all three digests.")
    trial: Ordinal
    index: Count = Field(description="The row's place in the native files, from 0.")
    outcome: Outcome
    scores: dict[Name, Score] = Field(
        max_length=MAX_SCORES, description="By name or, unless the suite configures the name, by its key."
    )
    input_tokens: Count | None
    output_tokens: Count | None
    latency_ms: Count | None
    cost_usd: Usd | None = Field(description="The sum of the prices that are known.")
    cost_complete: bool = Field(description="Whether every call of the row had a price.")
    cached: bool
    answer: Digest = Field(description="The saved answer, in the run's content.")
    grader: Fingerprint | None = omitted_if_none("Identifies the settings, such as a threshold, behind the outcome.")
    variant_parts: VariantParts | None = omitted_if_none("Absent where the framework has no variants.")
    tags: dict[Fingerprint, list[Fingerprint]] | None = omitted_if_none(
        "The fingerprints of the case's tags: of each key, and of its values. Absent where they were not recorded."
    )

    @model_validator(mode="after")
    def _complete_cost_is_known(self) -> Self:
        if self.cost_complete and (self.cost_usd is None or self.cached):
            raise ValueError("a cost that is absent or replayed from a cache cannot be complete")
        return self


class SavedAnswer(Document):
    """What a row asked and got. The salt keeps a short answer from being guessed from its digest."""

    format: Literal[1]
    salt: str
    label: str
    variant: str
    input: Any
    output: Any
    expected_output: Any = Field(alias="expected_output")
    metadata: Any
    score_names: dict[str, str] = Field(description="The names of the scores that the row has by key.")
    detail: str | None = Field(description="The framework's error or the grader's explanation.")
    tags: dict[str, list[str]] | None = omitted_if_none("The names of the row's tags. Absent where it has none.")


class RunnerPlan(Document):
    """A runner's own count of a whole run, kept as the last `result` artifact."""

    evalledger_plan: Literal[1]
    planned: Count | None
    lost: Count = Field(description="Tests that failed and left no row. Only plans from earlier releases have any.")


class InstalledPackages(Document):
    """The runtime and the package versions that were installed in the runner's environment."""

    format: Literal[1]
    salt: str
    runtime: str
    packages: dict[str, str]


class Explanation(Document):
    """Why an attempt did not succeed: the last of its `log` artifacts."""

    format: Literal[1]
    salt: str
    explanation: str


class ImportedFiles(Document):
    """The result files that a client uploaded for a worker to read, in their order."""

    format: Literal[1]
    results: list[Digest]
