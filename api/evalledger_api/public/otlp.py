"""Takes spans as OTLP over HTTP. Its errors are the protocol's own `Status`, in the encoding of the request."""

import zlib
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from evalledger_api.operations.traces import TracesHandler
from evalledger_api.public.guard import ClientRoute, needs, session_of
from evalledger_api.web.guard import BODY_LIMIT, COMPRESSED, raw_body_spec
from evalledger_api.web.limits import media_type_of
from evalledger_api.web.problems import handle_error
from evalledger_schemas.api import Problem
from evalledger_schemas.errors import BadInputError, LedgerError
from evalledger_schemas.permissions import SEND_SPANS

MAX_EXPORT_BYTES = 8 << 20
PROTOBUF, JSON = "application/x-protobuf", "application/json"


class OtlpRoute(ClientRoute):
    """A client's route whose errors are in OTLP's form."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def with_otlp_errors(request: Request) -> Response:
            try:
                return await handle(request)
            except LedgerError as error:
                from evalledger_api.public.otlp_replies import refusal

                problem = await handle_error(request, error)
                document = Problem.model_validate_json(bytes(problem.body))
                is_json = media_type_of(request) == JSON
                headers = {name: value for name, value in problem.headers.items() if not name.startswith("content-")}
                return Response(refusal(document, is_json), document.status, headers, JSON if is_json else PROTOBUF)

        return with_otlp_errors


def _decompressed(body: bytes, encoding: str) -> bytes:
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise BadInputError("unsupported_media_type", "send the body uncompressed, or with gzip")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        data = inflater.decompress(body, MAX_EXPORT_BYTES + 1)
    except zlib.error:
        data = b""
    if len(data) > MAX_EXPORT_BYTES:
        raise BadInputError("too_large", f"the body passes {MAX_EXPORT_BYTES:,} bytes once it is decompressed")
    if not inflater.eof or inflater.unused_data:
        raise BadInputError("malformed", f"the body is not one whole {encoding} stream")
    return data


router = APIRouter(tags=["traces"], route_class=OtlpRoute)
_EXTRA = needs(SEND_SPANS) | raw_body_spec(PROTOBUF, "An ExportTraceServiceRequest, or its JSON form; gzip is taken.")
_REPLIES: dict[int | str, dict[str, Any]] = {
    200: {"content": {PROTOBUF: {}, JSON: {}}},
    "default": {"description": "A google.rpc.Status, in the request's encoding.", "content": {PROTOBUF: {}, JSON: {}}},
}


@router.post(
    "/v1/traces",
    openapi_extra=_EXTRA | {BODY_LIMIT: MAX_EXPORT_BYTES, COMPRESSED: True},
    response_class=Response,
    responses=_REPLIES,
)
async def export_spans(request: Request) -> Response:
    """Stores spans from other programs. They can be read, but are never evidence."""
    from evalledger_api.public.otlp_replies import receipt

    if (media_type := media_type_of(request)) not in (PROTOBUF, JSON):
        raise BadInputError("unsupported_media_type", f"send {PROTOBUF} or {JSON}")
    body = _decompressed(await request.body(), request.headers.get("content-encoding", "identity").lower())
    handler = TracesHandler(session_of(request).caller)
    rejected = await run_in_threadpool(handler.store_export, body, media_type == JSON)
    return Response(receipt(rejected, media_type == JSON), media_type=media_type)
