"""Converts between the evaluator editor's form fields and an evaluator's document."""

import json
from dataclasses import dataclass, field, fields
from itertools import count, takewhile
from typing import Any, NamedTuple

from evalledger_api.console.forms import FormFields
from evalledger_kernel.canonical import parse_finite
from evalledger_kernel.common_prefix import common_prefix_length
from evalledger_schemas.evaluators import MAX_RESPONSE_BYTES, Evaluator, Operand, ScoreDefinition

# What the screen calls each field.
LABELS = {
    "id": "Id",
    "kind": "Kind",
    "score_name": "Score name",
    "score_type": "Type",
    "score_min": "Lowest value",
    "score_max": "Highest value",
    "score_categories": "Categories",
    "score_pass_at": "Passes from",
    "score_pass_at_most": "Passes up to",
    "tool": "Tool",
    "schema_hash": "Pinned schema",
    "timeout": "Timeout (ms)",
    "max_bytes": "Largest response (bytes)",
    "pointer": "Pointer",
    "operator": "Operator",
    "negate": "Negate the result",
    "parse_json": "Read as JSON",
    "expected_mode": "Compared with",
    "expected": "Expected",
    "model": "Model",
    "template": "Template",
    "max_tokens": "Maximum output tokens",
    "judge_timeout": "Model timeout (ms)",
}
_SHARED_CHARS_SHOWN = 60
_NOT_JSON = 'write JSON, such as `"en"` with its quotes, `3`, `true` or `["a"]`'


class OperandField(NamedTuple):
    """An operand as the form holds it: a mode, and the text that was typed.

    `mode` is `pointer`, `value`, `whole` (the empty pointer, which cannot be typed) or `nothing`.
    """

    mode: str = "pointer"
    text: str = ""

    @classmethod
    def of(cls, operand: Operand) -> "OperandField":
        if operand.from_pointer is None:
            return cls("value", json.dumps(operand.value, ensure_ascii=False))
        return cls("pointer" if operand.from_pointer else "whole", operand.from_pointer)

    @property
    def is_set(self) -> bool:
        return self.mode in ("value", "whole") or (self.mode == "pointer" and bool(self.text.strip()))


class Change(NamedTuple):
    """A field that differs between two versions, with its text in each."""

    label: str
    before: str
    after: str

    @classmethod
    def of(cls, label: str, before: str, after: str) -> "Change":
        """Leaves out most of the start that two long texts share, so that what differs comes first."""
        shared = common_prefix_length(before, after)
        start = max(0, shared - _SHARED_CHARS_SHOWN)
        gap = "…" if start else ""
        return cls(label, gap + before[start:], gap + after[start:])


def choice_of(score: ScoreDefinition) -> str:
    """Returns the value that stands for a score definition in the editor's menu."""
    return score.model_dump_json(exclude_defaults=True)


def _unix_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _hidden_json(text: str, default: Any) -> Any:
    """Parses the JSON in a hidden field. Returns `default` unless it is valid, and of the same type as `default`."""
    try:
        value = parse_finite(text)
    except (ValueError, RecursionError):
        return default
    return value if type(value) is type(default) else default


@dataclass
class EvaluatorDraft:
    """An evaluator that is being edited, with each field as it was typed.

    `editing` is the version that it started from, or empty for a new evaluator. `replaces` is a later version, as
    `id@version`, that its author has agreed to replace. `score_choice` is an existing score definition as JSON, or
    empty to define a new one.
    """

    editing: str = ""
    replaces: str = ""
    id: str = ""
    kind: str = "toolValidator"
    score_choice: str = ""
    score_name: str = ""
    score_type: str = "boolean"
    score_min: str = "0"
    score_max: str = "1"
    score_categories: str = ""
    score_pass_at: str = ""
    score_pass_at_most: str = ""
    tool: str = ""
    schema_hash: str = ""
    timeout: str = "30000"
    max_bytes: str = str(MAX_RESPONSE_BYTES)
    pointer: str = "/output"
    operator: str = "contains"
    negate: str = ""
    parse_json: str = ""
    expected_mode: str = "value"
    expected: str = ""
    model: str = ""
    template: str = "Is the answer correct?\nQuestion: {{input}}\nAnswer: {{output}}"
    saved_template: str = ""
    max_tokens: str = "1024"
    judge_timeout: str = "60000"
    arguments: dict[str, OperandField] = field(default_factory=dict)

    @classmethod
    def from_form(cls, form: FormFields) -> "EvaluatorDraft":
        indices = takewhile(lambda index: f"argument_{index}" in form, count())
        arguments = {
            _hidden_json(form[f"argument_{index}"], ""): OperandField(form[f"mode_{index}"], form[f"mapped_{index}"])
            for index in indices
        }
        return cls(**{one.name: form[one.name] for one in fields(cls) if one.name != "arguments"}, arguments=arguments)

    @classmethod
    def of(cls, evaluator: Evaluator, version: int) -> "EvaluatorDraft":
        """Fills in the fields from a saved version of an evaluator."""
        score = evaluator.score
        draft = cls(editing=str(version), id=evaluator.id, score_choice=choice_of(score))
        draft.score_name = score.name
        draft.score_type = score.type
        draft.score_min, draft.score_max = score.bounds
        draft.score_categories = "\n".join(f"{category.label} = {category.value}" for category in score.categories)
        draft.score_pass_at = score.pass_at or ""
        draft.score_pass_at_most = score.pass_at_most or ""
        if validator := evaluator.tool_validator:
            draft.tool = validator.tool_resource_id
            draft.schema_hash = validator.schema_hash
            draft.timeout = str(validator.timeout_ms)
            draft.max_bytes = str(validator.max_response_bytes)
            draft.arguments = {name: OperandField.of(operand) for name, operand in validator.arguments.items()}
        if assertion := evaluator.assertion:
            draft.kind = "assertion"
            draft.pointer = assertion.pointer
            draft.operator = assertion.operator
            draft.negate = "on" if assertion.negate else ""
            draft.parse_json = "\n".join(assertion.parse_json)
            draft.expected_mode, draft.expected = (
                OperandField.of(assertion.expected) if assertion.expected else OperandField()
            )
        if judge := evaluator.judge:
            draft.kind = "judge"
            draft.model = judge.model
            draft.template = judge.template
            draft.saved_template = json.dumps(judge.template) if "\r" in judge.template else ""
            draft.max_tokens = str(judge.max_output_tokens)
            draft.judge_timeout = str(judge.timeout_ms)
        return draft

    def _score(self, errors: dict[str, str]) -> dict[str, Any]:
        """Builds the document's score definition, and adds what is wrong with it to `errors`."""
        if self.score_choice:
            return dict(_hidden_json(self.score_choice, {}))
        score: dict[str, Any] = {"name": self.score_name.strip(), "type": self.score_type}
        if self.score_type == "numeric":
            score |= {"min": self.score_min, "max": self.score_max}
        if self.score_type == "categorical":
            pairs = [line.rpartition("=") for line in self.score_categories.splitlines() if line.strip()]
            score["categories"] = [{"label": label.strip(), "value": value.strip()} for label, _, value in pairs]
            if not (pairs and all(sign for _, sign, _ in pairs)):
                errors["score_categories"] = "write one on each line, as `label = number`"
        bounds = {"passAt": self.score_pass_at, "passAtMost": self.score_pass_at_most}
        return score | {key: text for key, text in bounds.items() if text.strip()}

    def _criteria(self, errors: dict[str, str]) -> dict[str, Any]:
        """Builds the document's assertion, judge or tool validator, and adds what is wrong with it to `errors`."""

        def operand(name: str, mapped: OperandField) -> dict[str, Any]:
            if mapped.mode != "value":
                return {"fromPointer": mapped.text.lstrip() if mapped.mode == "pointer" else ""}
            try:
                return {"value": parse_finite(mapped.text)}
            except (ValueError, RecursionError):
                errors[name] = _NOT_JSON + ("; write a backslash twice" if "\\" in mapped.text else "")
                return {"value": None}

        if self.kind == "assertion":
            criteria = {"pointer": self.pointer.lstrip(), "operator": self.operator, "negate": bool(self.negate)}
            criteria["parseJson"] = [
                line.lstrip() for line in _unix_newlines(self.parse_json).split("\n") if line.strip()
            ]
            expected = OperandField(self.expected_mode, self.expected)
            if self.operator != "exists" and expected.is_set:
                criteria["expected"] = operand("expected", expected)
            elif self.operator != "exists":
                errors["expected"] = "write the pointer to compare with, such as `/expected_output`"
            return {"assertion": criteria}
        if self.kind == "judge":
            # A browser rewrites line endings, and that must not count as an edit.
            saved = _hidden_json(self.saved_template, "")
            template = saved if _unix_newlines(saved) == self.template else self.template
            limits = {"maxOutputTokens": self.max_tokens, "timeoutMs": self.judge_timeout}
            return {"judge": {"model": self.model, "template": template, **limits}}
        arguments = {name: operand(f"argument:{name}", one) for name, one in self.arguments.items() if one.is_set}
        pinned = {"toolResourceId": self.tool, "schemaHash": self.schema_hash, "arguments": arguments}
        return {"toolValidator": pinned | {"timeoutMs": self.timeout, "maxResponseBytes": self.max_bytes}}

    def document(self, errors: dict[str, str]) -> dict[str, Any]:
        """Builds the evaluator's document, and adds each field that cannot be read to `errors`."""
        return {"id": self.id.strip(), "score": self._score(errors), **self._criteria(errors)}

    def _by_label(self) -> dict[str, str]:
        arguments = {
            f"Argument {name}": "the whole answer" if operand.mode == "whole" else operand.text
            for name, operand in self.arguments.items()
        }
        return {label: getattr(self, name) for name, label in LABELS.items()} | arguments

    def changes_to(self, later: "EvaluatorDraft") -> list[Change]:
        """Lists the fields in which another draft differs from this one."""
        before, after = self._by_label(), later._by_label()
        changes = (Change.of(label, before.get(label, ""), after.get(label, "")) for label in before | after)
        return [change for change in changes if change.before != change.after]
