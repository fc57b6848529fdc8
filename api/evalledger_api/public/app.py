"""Builds the public listener's app. Run as `python -m evalledger_api.public.app FOLDER`, it writes the OpenAPI file."""

import json
import sys
from functools import cache
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request

from evalledger_api.public import otlp
from evalledger_api.public.routes import operations_router
from evalledger_api.web.app import build_app
from evalledger_api.web.service import service_of
from evalledger_kernel.problems import MEDIA_TYPE
from evalledger_schemas.api import Discovery, Problem

DOCUMENT_FILE = "openapi.json"

unguarded = APIRouter(tags=["operating"])


@unguarded.get("/.well-known/evalledger")
async def discover(request: Request) -> Discovery:
    """Returns the address of the internal listener, for hosts."""
    service = service_of(request)
    host = request.headers.get("host", "localhost")
    name = host if host.endswith("]") else host.rsplit(":", 1)[0]
    return Discovery(ingest_url=service.ingest_url or f"{request.scope['scheme']}://{name}:{service.ingest_port}")


def _with_problems(document: dict[str, Any]) -> dict[str, Any]:
    """Describes errors as the problem documents that we send, in place of FastAPI's own."""
    schemas = document["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    schemas["Problem"] = Problem.model_json_schema(mode="serialization")
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    problem = {
        "description": "A problem",
        "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
    for operation in (operation for path in document["paths"].values() for operation in path.values()):
        operation["responses"].pop("422", None)
        operation["responses"].setdefault("default", problem)
    return document


def public_app() -> FastAPI:
    app = build_app([operations_router(), otlp.router, unguarded], described=True)
    app.title, app.version = "evalledger", "1"
    app.description = "Each operation's `x-permissions` lists all that its caller needs."
    generate = app.openapi
    app.openapi = cache(lambda: _with_problems(generate()))  # type: ignore[method-assign]
    return app


def document() -> str:
    return json.dumps(public_app().openapi(), indent=2) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1], DOCUMENT_FILE).write_text(document(), encoding="utf-8")
