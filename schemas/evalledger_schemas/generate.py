"""Writes the JSON Schemas: `python -m evalledger_schemas.generate schemas/json`."""

import json
import sys
from pathlib import Path
from typing import Any, Literal, Union

from pydantic import TypeAdapter, create_model

from evalledger_schemas.bodies import BODIES
from evalledger_schemas.bundle import Manifest, TrustFile
from evalledger_schemas.config import HostConfig
from evalledger_schemas.evaluators import EvaluatorFile, GradingPlan
from evalledger_schemas.events import Body, Payload
from evalledger_schemas.evidence import ValidatorResult
from evalledger_schemas.policy import Policy
from evalledger_schemas.rows import SavedAnswer
from evalledger_schemas.workflow import WorkflowFile, WorkflowVersion


def _payload_of(body: type[Body]) -> type[Payload]:
    literal: Any = Literal
    return create_model(
        f"{body.__name__}Event",
        __base__=Payload,
        type=(literal[body.TYPE], ...),
        version=(literal[*body.ALSO_READS, body.VERSION], ...),
        data=(body, ...),
    )


def schemas() -> dict[str, str]:
    """Returns the text of each JSON Schema, by file name."""
    union: Any = Union
    documents = {
        "answer": SavedAnswer,
        "config": HostConfig,
        "evaluators": EvaluatorFile,
        "event": union[*map(_payload_of, BODIES)],
        "manifest": Manifest,
        "plan": GradingPlan,
        "policy": Policy,
        "trust": TrustFile,
        "validator-result": ValidatorResult,
        "workflow": WorkflowFile,
        "workflow-version": WorkflowVersion,
    }
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{name}.schema.json": json.dumps(dialect | TypeAdapter(model).json_schema(), indent=2) + "\n"
        for name, model in documents.items()
    }


if __name__ == "__main__":
    for file_name, text in schemas().items():
        Path(sys.argv[1], file_name).write_text(text, encoding="utf-8")
