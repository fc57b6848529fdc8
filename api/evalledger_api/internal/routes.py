"""Makes a route for each declared operation of the internal listener."""

from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from evalledger_api.internal.auth import HostRoute, audience_of
from evalledger_api.web.guard import BODY_LIMIT
from evalledger_api.web.routing import add_operation
from evalledger_api.web.service import service_of
from evalledger_schemas.api import Receipts
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.operations.declaration import Arguments, Operation, operation_of
from evalledger_schemas.operations.host import EVENT_LINES, AudienceApi, HostApi, HostGradingApi

_APPEND = operation_of(HostApi.admit)

_unguarded = APIRouter()
_guarded = APIRouter(route_class=HostRoute)
ROUTERS = [_unguarded, _guarded]


@_guarded.post(_APPEND.path, name=_APPEND.name, openapi_extra={BODY_LIMIT: _APPEND.max_body_bytes})
async def _append(request: Request) -> Response:
    """Admits a batch of events. It is written out to save a generated route's validation and changes of thread."""
    body = await request.body()
    if not body:
        raise RefusedError("malformed", "the batch has no event", 1)
    receipts = await run_in_threadpool(request.state.host.admit, EVENT_LINES.decode(body))
    service_of(request).metrics.events.inc(len(receipts))
    return Response(Receipts.model_construct(receipts=receipts).model_dump_json(), media_type="application/json")


def _audience(request: Request, operation: Operation, arguments: Arguments) -> str:
    return audience_of(service_of(request).ledger, arguments["team"])


def _invoke(request: Request, operation: Operation, arguments: Arguments) -> Any:
    session: HostApi = request.state.host
    return session.method_for(operation)(**arguments)


add_operation(_unguarded, operation_of(AudienceApi.audience), _audience, {})
for _operation in (*HostApi.operations, *HostGradingApi.operations):
    if _operation is not _APPEND:
        add_operation(_guarded, _operation, _invoke, {})
