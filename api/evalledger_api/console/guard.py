"""Guards each page of the console: checks the sign-in, the size of the body, and the form's CSRF token."""

import secrets
from collections.abc import Callable, Coroutine
from hmac import compare_digest
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool

from evalledger_api.console.forms import MAX_FIELDS, MAX_FORM_BYTES, FormFields
from evalledger_api.console.viewer import Viewer, cookie_name
from evalledger_api.operations.session import Session
from evalledger_api.web.anonymous_limit import anonymous_limit_of
from evalledger_api.web.guard import BODY_LIMIT
from evalledger_api.web.limits import upload_limit_of, with_body_limit
from evalledger_api.web.problems import EXPECTED_ERRORS, client_error, problem_response
from evalledger_api.web.service import service_of
from evalledger_ingestion.control import sign_ins
from evalledger_schemas.errors import NotAuthorisedError

# Keys of a route's `openapi_extra`. The first marks a page that needs no sign-in. The second names the operation
# whose permissions are checked before a large body is read.
OPEN = "x-open"
UPLOADS_TO = "x-uploads-to"

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def _authenticate(viewer: Viewer) -> None:
    """Signs the viewer in, if its cookie belongs to a current sign-in."""
    service = service_of(viewer.request)
    holder = sign_ins.find(service.ledger.database, "cookie", viewer.cookie, service.ledger.clock())
    if not holder:
        return
    try:
        session = Session.of_sign_in(service.ledger, holder)
    except NotAuthorisedError:  # The token behind it has expired or been revoked, so the viewer must sign in again.
        return
    state = viewer.request.state
    state.team = holder.team
    state.caller = session.caller.writer.by
    service.client_rate.require(state.team, state.caller)
    viewer.sign_in(session)


async def _read_form(viewer: Viewer, request: Request) -> None:
    """Reads the submitted form into the viewer. Raises unless one of the console's own pages sent it."""
    form = await request.form(max_files=1, max_fields=MAX_FIELDS, max_part_size=MAX_FORM_BYTES)
    viewer.form = FormFields(
        {name: value.replace("\r\n", "\n") for name, value in form.items() if isinstance(value, str)}
    )
    viewer.upload = next((value for value in form.values() if not isinstance(value, str)), None)
    has_valid_csrf = compare_digest(viewer.form["csrf"].encode(errors="replace"), viewer.csrf.encode())
    if not has_valid_csrf or request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise NotAuthorisedError("stale_form", "this form is from another site or an earlier sign-in; load it again")


def _redirect_to_sign_in(request: Request) -> Response:
    if request.method != "GET":
        return RedirectResponse("/console/sign-in", 303)
    back = f"{request.url.path}?{request.url.query}".rstrip("?")
    return RedirectResponse(f"/console/sign-in?{urlencode({'next': back})}", 303)


class ConsoleRoute(APIRoute):
    """A route that guards its page, shows errors as HTML, and adds the security headers."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        extra = self.openapi_extra or {}

        async def answer(viewer: Viewer, request: Request) -> Response:
            anonymous_limit = anonymous_limit_of(request)
            async with anonymous_limit.checking_credential(
                request, "sign-in" if OPEN in extra else "page", viewer.cookie
            ):
                await run_in_threadpool(_authenticate, viewer)
            if not (viewer.me or OPEN in extra):
                return _redirect_to_sign_in(request)
            if viewer.me:
                request.state.connection.require_share()
            if UPLOADS_TO in extra:
                viewer.require(extra[UPLOADS_TO])
            limit = extra.get(BODY_LIMIT, MAX_FORM_BYTES)
            request = with_body_limit(request, limit)
            try:
                with upload_limit_of(request).slot_for(request, limit):
                    if request.method == "POST":
                        await _read_form(viewer, request)
                    if viewer.me:
                        return await handle(request)
                    async with anonymous_limit.queue(request, "sign-in"):
                        return await handle(request)
            finally:
                await request.close()

        async def guarded(request: Request) -> Response:
            name = cookie_name(request)
            sent_cookie = request.cookies.get(name)
            viewer = request.state.viewer = Viewer(request, sent_cookie or secrets.token_urlsafe(32))
            response = None
            try:
                response = await answer(viewer, request)
            except EXPECTED_ERRORS as error:
                viewer.problem = client_error(request, error)
            # Past the rate limit, an anonymous visitor gets only the sign-in page and a sign-in that succeeds.
            refusal = anonymous_limit_of(request).refusal(request)
            if refusal and (viewer.problem or OPEN not in extra):
                response = problem_response(client_error(request, refusal))
            if response is None:
                response = await run_in_threadpool(viewer.render, "error")
            if viewer.cookie != sent_cookie and OPEN in extra:
                response.set_cookie(name, viewer.cookie, path="/console", httponly=True, secure=viewer.is_secure)
            response.headers.update(_HEADERS)
            return response

        return guarded


def console_router() -> APIRouter:
    """Returns a router whose pages are guarded, and are under `/console`."""
    return APIRouter(prefix="/console", route_class=ConsoleRoute, include_in_schema=False)


async def _viewer(request: Request) -> Viewer:
    viewer: Viewer = request.state.viewer
    return viewer


# The type of a page's `viewer` parameter, which FastAPI fills in.
CurrentViewer = Annotated[Viewer, Depends(_viewer)]
