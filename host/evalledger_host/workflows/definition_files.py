"""Reads the files that people write beside a workflow: policies, evaluators, grading plans, tool rules and scores."""

from pathlib import Path

from evalledger_host.yaml_file import D, JsonFile, Place, YamlFile
from evalledger_kernel.credentials import secrets_in
from evalledger_kernel.grading.written import WrittenEvaluator
from evalledger_schemas.errors import ProblemsError
from evalledger_schemas.evaluators import (
    MAX_IMPORT_BYTES,
    Evaluator,
    EvaluatorFile,
    GradingPlan,
    ScoreDefinition,
    ToolRules,
)
from evalledger_schemas.policy import Policy, every_case_passes
from evalledger_schemas.workflow import WorkflowFile


def _reader(path: Path) -> type[YamlFile]:
    """Returns the class that reads a file: JSON for `.json`, and otherwise YAML."""
    return JsonFile if path.suffix.lower() == ".json" else YamlFile


def parse_without_secrets(source: YamlFile, model: type[D]) -> D | None:
    """Parses a file whose content is recorded permanently, and reports each secret in it.

    A workflow version travels in every bundle, so a secret in one cannot be taken back.
    """
    advice = "remove it, and name it under `secrets`" if model is WorkflowFile else "remove it"
    document = source.parse(model)
    for place, words in secrets_in(source.data):
        source.report(place, f"{words}, and this file is recorded permanently: {advice}")
    return document


def _parsed(source: YamlFile, model: type[D], code: str) -> D:
    if (document := parse_without_secrets(source, model)) is None or source.problems:
        raise ProblemsError(code, source.problems)
    return document


def _is_fixed_value(place: Place) -> bool:
    """Says whether this place in an evaluator holds a literal JSON value."""
    return place[-1:] == ("value",) and (place[-2:-1] == ("expected",) or place[-3:-2] == ("arguments",))


def _written(source: YamlFile, start: Place, evaluator: Evaluator) -> WrittenEvaluator:
    return WrittenEvaluator(evaluator, lambda place, message: source.problem((*start, *place), message))


def read_evaluators(path: Path) -> list[WrittenEvaluator]:
    """Reads a file with one evaluator, or with a list of them under `evaluators`."""
    source = _reader(path)(path, allow_null=True, is_json=_is_fixed_value, max_bytes=MAX_IMPORT_BYTES)
    if source.get("evaluators") is None:
        return [_written(source, (), _parsed(source, Evaluator, "invalid_evaluator"))]
    evaluators = _parsed(source, EvaluatorFile, "invalid_evaluator").evaluators
    return [_written(source, ("evaluators", index), evaluator) for index, evaluator in enumerate(evaluators)]


def read_plan(path: Path) -> GradingPlan:
    return _parsed(_reader(path)(path, allow_null=True), GradingPlan, "invalid_plan")


def read_rules(path: Path) -> ToolRules:
    source = _reader(path)(path, is_json=lambda place: len(place) == 4 and place[2] == "arguments")
    return _parsed(source, ToolRules, "invalid_rules")


def read_score(path: Path) -> ScoreDefinition:
    return _parsed(_reader(path)(path), ScoreDefinition, "invalid_score")


def read_policy(path: Path | None) -> Policy:
    """Reads a gate's policy. With no file, the policy is that every case passes."""
    return every_case_passes() if path is None else _parsed(YamlFile(path), Policy, "invalid_policy")
