"""Builds a FastAPI app with what every listener has: error handling, health probes and metrics."""

import math
import warnings
from contextlib import suppress

from fastapi import APIRouter, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic.warnings import UnsupportedFieldAttributeWarning
from starlette.exceptions import HTTPException

from evalledger_api.web.anonymous_limit import AnonymousLimit, OpenRouteMiddleware, anonymous_limit_of
from evalledger_api.web.guard import raw_response_options
from evalledger_api.web.limits import UploadLimit
from evalledger_api.web.monitoring import MonitoringMiddleware
from evalledger_api.web.problems import EXPECTED_ERRORS, handle_error
from evalledger_api.web.service import Service, service_of
from evalledger_schemas.errors import UnavailableError

probes = APIRouter(tags=["operating"])


@probes.get("/healthz", **raw_response_options("text/plain"))
async def healthz() -> Response:
    """Answers 200 while the process is alive."""
    return Response("ok\n", media_type="text/plain")


@probes.get("/readyz", **raw_response_options("text/plain"))
def readyz(request: Request) -> Response:
    """Answers 200 if the database responds and the server is not stopping, and 503 otherwise."""
    service = service_of(request)
    if service.draining.is_set():
        raise UnavailableError("draining", "the server is stopping")
    with service.ledger.database.transaction() as sql:
        sql.execute("SELECT 1")
    return Response("ok\n", media_type="text/plain")


@probes.get("/metrics", **raw_response_options("text/plain"))
def metrics(request: Request) -> Response:
    """Returns the server's metrics in Prometheus's text format."""
    service = service_of(request)
    ledger = service.ledger
    lag = unsigned = math.nan
    with suppress(UnavailableError):
        lag = sum(ledger.projector.lag().values())
        unsigned = len(ledger.checkpointer.teams_behind())
    service.metrics.lag.set(lag)
    service.metrics.unsigned.set(unsigned)
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


async def _no_route(request: Request, error: Exception) -> Response:
    """Answers a request that matches no route, and counts it against the limit on anonymous requests."""
    if "caller" not in request.scope["state"]:
        anonymous_limit_of(request).count(request, "no route")
    return await handle_error(request, anonymous_limit_of(request).refusal(request) or error)


def build_app(routers: list[APIRouter], described: bool = False) -> FastAPI:
    """Returns an app with these routers and the probes. If it is `described`, it also serves `/openapi.json`."""
    # FastAPI silences this itself while it builds a body's validator, but our documents build theirs on first use.
    warnings.filterwarnings("ignore", category=UnsupportedFieldAttributeWarning)
    app = FastAPI(
        openapi_url="/openapi.json" if described else None,
        docs_url=None,  # Its page loads scripts from elsewhere.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for router in (probes, *routers):
        app.include_router(router)
    for error_class in EXPECTED_ERRORS:
        app.add_exception_handler(error_class, handle_error)
    app.add_exception_handler(HTTPException, _no_route)
    return app


def bind_service(app: FastAPI, listener: str, service: Service) -> FastAPI:
    """Gives an app its service, its limits and its monitoring. `listener` is its name in logs and metrics."""
    app.state.service = service
    app.state.anonymous_limit = AnonymousLimit(service.tokenless_rate)
    app.state.uploads = UploadLimit(service.max_uploads)
    app.add_middleware(OpenRouteMiddleware, app.state.anonymous_limit)
    app.add_middleware(MonitoringMiddleware, listener, service.metrics)
    return app
