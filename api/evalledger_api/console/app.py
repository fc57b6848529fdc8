"""The console's own app."""

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import RedirectResponse

from evalledger_api.console import signing
from evalledger_api.console.guard import Visit, console_router
from evalledger_api.console.pages import (
    cases,
    comparing,
    cost,
    editor,
    evaluators,
    hosts,
    log,
    passes,
    proposals,
    review,
    runs,
    starting,
    traces,
)
from evalledger_api.console.rendering import assets
from evalledger_api.web.app import build
from evalledger_kernel.errors import BadInputError

_PAGES = (runs, cases, passes, traces, comparing, cost, evaluators, editor, starting, review, proposals, hosts, log)
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

unguarded = APIRouter(include_in_schema=False)
elsewhere = console_router()


@unguarded.get("/")
@unguarded.get("/console")
@unguarded.get("/console/")
async def console_home() -> Response:
    return RedirectResponse("/console/runs", 303)


@unguarded.get("/console/assets/{name}")
async def console_asset(name: str) -> Response:
    """Pages name each with its digest, so it can be kept for good."""
    if name not in assets():
        raise BadInputError("not_found", "there is no such asset")
    kept = {"Cache-Control": "max-age=31536000, immutable"}
    return Response(assets()[name], headers=kept, media_type=_MEDIA_TYPES[name.rpartition(".")[2]])


@elsewhere.api_route("/{rest:path}", methods=["GET", "POST"])
def unknown_page(viewer: Visit) -> Response:
    raise BadInputError("not_found", "there is no such page")


def console_app() -> FastAPI:
    return build([unguarded, signing.router, *(page.router for page in _PAGES), elsewhere])
