"""Guards each API route: authenticates the caller, checks permissions, then limits the body, all before reading it."""

import tempfile
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from itertools import chain
from typing import Annotated, Any, BinaryIO, cast

from fastapi import Depends, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool

from evalledger_api.web.anonymous_limit import anonymous_limit_of
from evalledger_api.web.limits import MAX_JSON_BYTES, check_json, upload_limit_of, with_body_limit
from evalledger_api.web.service import service_of
from evalledger_kernel import archive
from evalledger_schemas.errors import NotAuthorisedError

# Keys of a route's `openapi_extra`, which the guard enforces.
BODY_LIMIT = "x-max-body-bytes"
# The body may hold arbitrary JSON, including fractional numbers.
ANY_JSON = "x-any-json"
COMPRESSED = "x-takes-gzip"


class GuardedRoute(APIRoute):
    """A route that needs a bearer token. Each listener's subclass says how the token is checked."""

    def authorise(self, request: Request, token: str) -> None:
        """Checks the token and its permissions, and puts the caller in `request.state`. Raises if it is refused."""
        raise NotImplementedError

    async def _authenticate(self, request: Request) -> None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        token = token.strip()
        anonymous_limit = anonymous_limit_of(request)
        try:
            if scheme.lower() != "bearer":
                anonymous_limit.count(request, "token")
                raise NotAuthorisedError("unauthenticated", "send a token, as `Authorization: Bearer TOKEN`")
            async with anonymous_limit.checking_credential(request, "token", token):
                await run_in_threadpool(self.authorise, request, token)
        except NotAuthorisedError as error:
            raise anonymous_limit.refusal(request) or error from None
        request.state.connection.require_share()

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        extra = self.openapi_extra or {}
        is_archive = archive.MEDIA_TYPE in extra.get("requestBody", {}).get("content", {})

        async def guarded(request: Request) -> Response:
            await self._authenticate(request)
            limit = service_of(request).max_upload_bytes if is_archive else extra.get(BODY_LIMIT, MAX_JSON_BYTES)
            request = with_body_limit(request, limit, COMPRESSED in extra)
            with upload_limit_of(request).slot_for(request, limit, is_archive):
                if self.body_field:
                    await check_json(request, floats=ANY_JSON in extra)
                return await handle(request)

        return guarded


def raw_body_spec(media_type: str, description: str) -> dict[str, Any]:
    """Returns the OpenAPI description of a body that the route reads itself."""
    content = {media_type: {"schema": {"type": "string", "format": "binary"}}}
    return {"requestBody": {"required": True, "description": description, "content": content}}


def raw_response_options(media_type: str) -> dict[str, Any]:
    """Returns the route options for a response that is not one of our JSON documents."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


async def _spooled(request: Request) -> AsyncIterator[BinaryIO]:
    """Writes the request's body to a temporary file, and yields the file."""
    with tempfile.TemporaryFile(dir=service_of(request).spool) as file:
        async for block in request.stream():
            await run_in_threadpool(file.write, block)
        yield cast(BinaryIO, file)


# The type of a parameter that receives the request's body as a temporary file.
ArchiveBody = Annotated[BinaryIO, Depends(_spooled)]


def streaming_response(blocks: Iterator[bytes], media_type: str) -> Response:
    """Returns a response that streams `blocks`.

    An error in the first block is still sent as a problem document. A later one breaks the connection off.
    """
    return StreamingResponse(chain([next(blocks, b"")], blocks), media_type=media_type)
