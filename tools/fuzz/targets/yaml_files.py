"""Fuzzes the YAML files that people write.

Each must be read, or refused with its problems listed. An input's first line says which kind of file it is.
"""

import json
from collections.abc import Callable
from pathlib import Path
from random import Random

import yaml

from evalledger_host.workflows.definition_files import read_evaluators, read_plan, read_policy
from evalledger_host.yaml_file import YamlFile
from evalledger_kernel.canonical import canonical
from evalledger_kernel.grading.evaluator_checks import evaluator_bytes
from evalledger_schemas.errors import BadInputError, ProblemsError
from evalledger_schemas.workflow import WorkflowFile
from fuzz.mutation import after_first_line, mutate_json, mutate_text, one_of
from fuzz.target import REPOSITORY, Target, contents


def _read_workflow(path: Path) -> bytes:
    source = YamlFile(path, allow_null=True)
    workflow = source.parse(WorkflowFile)
    if workflow is None or source.problems:
        assert source.problems, "it was refused with no reason"
        raise ProblemsError("invalid_workflow", source.problems)
    return canonical(workflow.model_dump())


_READERS: dict[bytes, Callable[[Path], object]] = {
    b"evalledger": _read_workflow,
    b"gate": lambda path: canonical(read_policy(path).model_dump()),
    b"plan": lambda path: canonical(read_plan(path).model_dump()),
    b"evaluators": lambda path: [evaluator_bytes(one.evaluator) for one in read_evaluators(path)],
}


def _seeds() -> list[bytes]:
    examples = REPOSITORY / "examples"
    return [kind + b"\n" + file for kind in _READERS for file in contents(examples, f"*/{kind.decode()}*.yaml")]


def _mutate_values(data: bytes, random: Random) -> bytes:
    try:
        return mutate_json(json.dumps(yaml.safe_load(data)).encode(), random)
    except Exception:  # A file that is already spoilt fails in more ways than PyYAML states.
        return mutate_text(data, random)


def _check(data: bytes, folder: Path) -> bool:
    kind, _, text = data.partition(b"\n")
    if kind not in _READERS:
        return False
    path = folder / "file.yaml"
    path.write_bytes(text)
    try:
        _READERS[kind](path)
    except BadInputError:
        return False
    return True


FILES = Target(_seeds, after_first_line(one_of(mutate_text, _mutate_values)), _check)
