"""Makes a route for each declared operation of the public API."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from evalledger_api.operations.runs import PROGRESS_SECONDS
from evalledger_api.public.guard import ClientRoute, needs, session_of
from evalledger_api.web.routing import add_operation
from evalledger_api.web.service import service_of
from evalledger_schemas.errors import LedgerError
from evalledger_schemas.operations.declaration import Arguments, Operation, operation_of
from evalledger_schemas.operations.public import public_operations
from evalledger_schemas.operations.runs import RunsApi
from evalledger_schemas.views import RunView

_POLLS_BETWEEN_KEEP_ALIVES = 40


def _invoke(request: Request, operation: Operation, arguments: Arguments) -> Any:
    return session_of(request).call_handler(operation, arguments)


def _stream_progress(request: Request, operation: Operation, arguments: Arguments) -> Response:
    """Sends a run's changes as server-sent events. It holds no thread as it waits, and checks the token each time."""

    def poll(run: str) -> RunView:
        request.state.authorise_again()
        return session_of(request).runs.get(run)

    async def events(view: RunView) -> AsyncIterator[str]:
        sent = None
        quiet_polls = 0
        with suppress(LedgerError):  # The client connects again, and is then told.
            while not service_of(request).draining.is_set():
                if view != sent:
                    yield f"event: run\nid: {view.position}\ndata: {view.model_dump_json()}\n\n"
                    sent = view
                else:
                    quiet_polls += 1
                    if quiet_polls % _POLLS_BETWEEN_KEEP_ALIVES == 0:
                        yield ":\n\n"
                if view.settled:
                    return
                await asyncio.sleep(PROGRESS_SECONDS)
                view = await run_in_threadpool(poll, view.run_id)

    first = session_of(request).runs.get(arguments["run"])
    return StreamingResponse(events(first), headers={"X-Accel-Buffering": "no"}, media_type="text/event-stream")


def operations_router() -> APIRouter:
    router = APIRouter(route_class=ClientRoute)
    for operation in public_operations().values():
        invoke = _stream_progress if operation is operation_of(RunsApi.follow) else _invoke
        add_operation(router, operation, invoke, needs(operation.needs, operation.needs_any))
    return router
