"""Assembles the console's app from its pages, its assets and its sign-in routes."""

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import RedirectResponse

from evalledger_api.console import sign_in
from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.pages import (
    case_list,
    cases,
    comparison,
    cost,
    decisions,
    editor,
    evaluator,
    evaluators,
    hosts,
    log,
    passes,
    proposals,
    review,
    run_list,
    run_log,
    runs,
    start_forms,
    traces,
)
from evalledger_api.console.rendering import assets
from evalledger_api.web.app import build_app
from evalledger_schemas.errors import BadInputError

_PAGES = (
    run_list,
    run_log,
    runs,
    case_list,
    cases,
    traces,
    passes,
    comparison,
    cost,
    decisions,
    evaluator,
    evaluators,
    editor,
    start_forms,
    review,
    proposals,
    hosts,
    log,
)
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

unguarded = APIRouter(include_in_schema=False)
fallback = console_router()


@unguarded.get("/")
@unguarded.get("/console")
@unguarded.get("/console/")
async def console_home() -> Response:
    return RedirectResponse("/console/runs", 303)


@unguarded.get("/console/assets/{name}")
async def console_asset(name: str) -> Response:
    """Serves a style sheet, script or image. Pages put its digest in the URL, so it can be cached for ever."""
    if name not in assets():
        raise BadInputError("not_found", "there is no such asset")
    headers = {"Cache-Control": "max-age=31536000, immutable"}
    return Response(assets()[name], headers=headers, media_type=_MEDIA_TYPES[name.rpartition(".")[2]])


@fallback.api_route("/{rest:path}", methods=["GET", "POST"])
def unknown_page(viewer: CurrentViewer) -> Response:
    raise BadInputError("not_found", "there is no such page")


def console_app() -> FastAPI:
    return build_app([unguarded, sign_in.router, *(page.router for page in _PAGES), fallback])
