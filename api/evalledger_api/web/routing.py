"""Makes the HTTP route of a declared operation."""

import inspect
from collections.abc import Callable, Iterator
from types import NoneType
from typing import Annotated, Any, get_origin

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from starlette.convertors import StringConvertor, register_url_convertor

from evalledger_api.web.guard import (
    ANY_JSON,
    BODY_LIMIT,
    ArchiveBody,
    raw_body_spec,
    raw_response_options,
    streaming_response,
)
from evalledger_kernel import archive
from evalledger_schemas.base import Document
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.operations.declaration import Arguments, BodyEncoding, Operation, Parameter

# Calls the operation's handler, for the caller whom the route's guard has left in `request.state`.
Invoke = Callable[[Request, Operation, Arguments], Any]

_MARKERS: dict[str, Callable[..., Any]] = {"path": Path, "query": Query, "header": Header}
_KEYWORD = inspect.Parameter.KEYWORD_ONLY
# A page that an operation returns holds users' text, and must never act as the console, whose origin it shares.
_PAGE_HEADERS = {
    "Content-Security-Policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
}


class _StreamConvertor(StringConvertor):
    """Matches a stream's name, such as `run/<id>`, which takes two segments of a path."""

    regex = "[^/]+/[^/]+"


register_url_convertor("stream", _StreamConvertor())


def _decoded_body(encoding: BodyEncoding) -> Any:
    """Returns a dependency that reads the request's body in that encoding."""

    async def read(request: Request) -> Any:
        body = await request.body()
        try:
            return encoding.decode(body)
        except ValueError:
            raise RefusedError("malformed", f"this is not {encoding.description}") from None

    return Depends(read)


def _endpoint_parameter(parameter: Parameter) -> inspect.Parameter:
    annotation = parameter.annotation
    if parameter.location == "archive":
        annotation = ArchiveBody
    elif parameter.encoding:
        annotation = Annotated[Any, _decoded_body(parameter.encoding)]
    elif parameter.location in _MARKERS:
        marker = _MARKERS[parameter.location](alias=parameter.wire_name, description=parameter.description)
        annotation = Annotated[annotation, marker]
    return inspect.Parameter(parameter.name, _KEYWORD, default=parameter.default, annotation=annotation)


def _endpoint_signature(operation: Operation) -> inspect.Signature:
    """Returns the signature from which FastAPI learns how to read the request, and how to describe it."""
    parameters = [inspect.Parameter("request", _KEYWORD, annotation=Request)]
    parameters += [_endpoint_parameter(one) for one in operation.parameters if one.location != "body_field"]
    if operation.body:
        parameters.append(inspect.Parameter("body", _KEYWORD, annotation=operation.body))
    return inspect.Signature(parameters)


def _guard_options(operation: Operation) -> dict[str, Any]:
    """Returns what the guard enforces of the body, as OpenAPI extensions."""
    options: dict[str, Any] = {}
    if operation.any_json:
        options[ANY_JSON] = True
    if operation.max_body_bytes:
        options[BODY_LIMIT] = operation.max_body_bytes
    for parameter in operation.parameters:
        if parameter.location == "archive":
            options |= raw_body_spec(archive.MEDIA_TYPE, parameter.description or "")
    return options


def _response_options(operation: Operation) -> dict[str, Any]:
    if operation.media_type is None:
        omit_defaults = operation.omit_defaults == "response"
        model = operation.wrapped_in or (None if operation.result_type is NoneType else operation.result_type)
        return {"response_model": model, "response_model_exclude_defaults": omit_defaults}
    return raw_response_options(operation.media_type if isinstance(operation.media_type, str) else "*/*")


def _response(operation: Operation, arguments: Arguments, result: Any) -> Document | Response:
    if operation.media_type is None or isinstance(result, Response):
        response: Document | Response = operation.wrap(result)
        return response
    media_type = operation.media_type if isinstance(operation.media_type, str) else operation.media_type(arguments)
    if get_origin(operation.result_type) is Iterator:
        return streaming_response(result, media_type)
    return Response(result, headers=_PAGE_HEADERS if media_type == "text/html" else None, media_type=media_type)


def add_operation(router: APIRouter, operation: Operation, invoke: Invoke, openapi_extra: dict[str, Any]) -> None:
    """Adds the route of an operation. Its tag in OpenAPI is the name of the module that declares it."""

    def endpoint(request: Request, body: Document | None = None, **arguments: Any) -> Document | Response:
        arguments |= dict(body or {})
        return _response(operation, arguments, invoke(request, operation, arguments))

    vars(endpoint)["__signature__"] = _endpoint_signature(operation)
    router.add_api_route(
        operation.path.replace("{stream}", "{stream:stream}"),
        endpoint,
        methods=[operation.http_method],
        name=operation.name,
        tags=[operation.function.__module__.rpartition(".")[2]],
        description=inspect.getdoc(operation.function),
        status_code=operation.status,
        openapi_extra=openapi_extra | _guard_options(operation),
        **_response_options(operation),
    )
