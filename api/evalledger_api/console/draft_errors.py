"""Checks the editor's draft, and says what is wrong with each field in the words of its screen."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from evalledger_api.console.draft import LABELS, EvaluatorDraft
from evalledger_api.console.tool_picker import ToolPicker
from evalledger_kernel.credentials import JsonPath, secrets_in
from evalledger_kernel.field_errors import in_plain_words
from evalledger_kernel.grading.evaluator_checks import EvaluatorProblem, assertion_score_problems, criteria_problems
from evalledger_schemas.base import Document
from evalledger_schemas.evaluators import Evaluator, ScoreDefinition

D = TypeVar("D", bound=Document)

# The form field for each path in the evaluator's document. The longest matching prefix wins.
_FIELD_AT: dict[JsonPath, str] = {
    ("id",): "id",
    ("score",): "score",
    ("score", "name"): "score_name",
    ("score", "min"): "score_min",
    ("score", "max"): "score_max",
    ("score", "categories"): "score_categories",
    ("score", "passAt"): "score_pass_at",
    ("score", "passAtMost"): "score_pass_at_most",
    ("toolValidator",): "tool",
    ("toolValidator", "timeoutMs"): "timeout",
    ("toolValidator", "maxResponseBytes"): "max_bytes",
    ("assertion",): "expected",
    ("assertion", "pointer"): "pointer",
    ("assertion", "parseJson"): "parse_json",
    ("judge",): "template",
    ("judge", "model"): "model",
    ("judge", "maxOutputTokens"): "max_tokens",
    ("judge", "timeoutMs"): "judge_timeout",
}
# The keys that the ledger's messages name, which the screen knows by their labels.
_LABEL_OF_KEY = {"passAt": "score_pass_at", "passAtMost": "score_pass_at_most", "parseJson": "parse_json"}
_KEY = re.compile(f"`({'|'.join(_LABEL_OF_KEY)})`")
_POINTER = "a pointer starts with `/`, as in `/output`, and writes `~` as `~0`"
_HINTS = {
    "id": "use up to 64 lower-case letters, digits, `-`, `_` and `.`, starting with a letter or a digit",
    "tool": "pick a tool",
    "model": "choose a model",
    "parse_json": _POINTER,
}


@dataclass
class DraftResult:
    """The result of checking a draft. `errors` has a message by field; while it has any, `evaluator` is None."""

    document: dict[str, Any]
    errors: dict[str, str]
    evaluator: Evaluator | None


def step_of(name: str) -> int:
    """Returns the number of the editor's step that has this field."""
    return 1 if name == "id" or name.startswith("score") else 2


class _FieldErrors:
    """Collects the first error of each of a draft's fields."""

    def __init__(self, draft: EvaluatorDraft) -> None:
        self._draft = draft
        self.by_field: dict[str, str] = {}

    def _field_at(self, place: JsonPath) -> str:
        if place[1:2] == ("arguments",) and len(place) > 2:
            return f"argument:{place[2]}"
        if place[:1] == ("score",) and self._draft.score_choice:  # The fields that define a new score are hidden.
            return "score"
        return _FIELD_AT.get(place[:2]) or _FIELD_AT.get(place[:1], "id")

    def add(self, place: JsonPath, message: str) -> None:
        name = self._field_at(place)
        if not name.startswith("argument:"):  # A tool's argument may have any name.
            message = _KEY.sub(lambda key: f"“{LABELS[_LABEL_OF_KEY[key[1]]]}”", message)
        self.by_field.setdefault(name, message)

    def add_problems(self, problems: Iterable[EvaluatorProblem]) -> None:
        for problem in problems:
            self.add(problem.place, problem.message)

    def _words(self, place: JsonPath, detail: ErrorDetails) -> str:
        hint = _POINTER if place[-1:] in (("pointer",), ("fromPointer",)) else _HINTS.get(self._field_at(place))
        return hint if hint and detail["type"] == "string_pattern_mismatch" else in_plain_words(detail)

    def parse(self, model: type[D], value: Any, *start: str) -> D | None:
        """Returns the part of the document that is at `start` as the model, or adds its errors."""
        try:
            return model.model_validate(value, by_name=False)
        except ValidationError as error:
            for detail in error.errors():
                place = (*start, *detail["loc"])
                self.add(place, self._words(place, detail))
            return None


def check_draft(draft: EvaluatorDraft, picker: ToolPicker) -> DraftResult:
    """Makes every check that a save would. The score is checked on its own too, since its step comes first."""
    errors = _FieldErrors(draft)
    document = draft.document(errors.by_field)
    evaluator = errors.parse(Evaluator, document)
    score = errors.parse(ScoreDefinition, document["score"], "score")
    if score and draft.kind == "assertion":
        errors.add_problems(assertion_score_problems(score))
    if draft.kind == "toolValidator":
        choice = picker.choice(draft)
        if choice.rejection:
            errors.by_field["tool"] = "this tool can no longer be used; pick another"
        for line in choice.lines:
            if line.mandatory and not line.mapped.is_set:
                errors.by_field[f"argument:{line.name}"] = "the tool requires this argument"
    if evaluator:
        errors.add_problems(list(criteria_problems(evaluator.criteria)) or picker.problems(evaluator.criteria))
    for place, _ in secrets_in(document):
        errors.add(place, "this looks like a secret, and an evaluator is kept for good; remove it")
    if evaluator is None or errors.by_field:
        return DraftResult(document, errors.by_field, None)
    return DraftResult(evaluator.model_dump(exclude_defaults=True), {}, evaluator)
