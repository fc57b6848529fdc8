"""Guards each page of the console: checks the sign-in, the size of the body, and the form's CSRF token."""

from collections.abc import Callable, Coroutine
from hmac import compare_digest
from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from evalledger_api.console import kept_forms
from evalledger_api.console.forms import MAX_FIELDS, MAX_FORM_BYTES, FormFields
from evalledger_api.console.viewer import Viewer
from evalledger_api.web.anonymous_limit import anonymous_limit_of
from evalledger_api.web.guard import BODY_LIMIT
from evalledger_api.web.limits import upload_limit_of, with_body_limit
from evalledger_api.web.problems import EXPECTED_ERRORS, client_error, problem_response
from evalledger_api.web.service import service_of
from evalledger_kernel.field_errors import in_plain_words
from evalledger_schemas.errors import BadInputError, NotAuthorisedError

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
    session = viewer.sign_ins.session_of("cookie", viewer.cookie)
    if not session:
        return
    state = viewer.request.state
    state.team = session.caller.team
    state.caller = session.caller.writer.by or "operator"
    service_of(viewer.request).client_rate.require(state.team, state.caller)
    viewer.sign_in(session)


def _matches(sent: str, expected: str) -> bool:
    return compare_digest(sent.encode(errors="replace"), expected.encode())


def _is_from_own_page(viewer: Viewer) -> bool:
    """Says whether one of the console's own pages sent the form.

    The token proves that until another tab signs in, which changes the cookie. After that only the browser can say so:
    with `Sec-Fetch-Site` or, since it sends that only to HTTPS and loopback, with `Origin`.
    """
    headers = viewer.request.headers
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] == "same-origin"
    url = viewer.request.url
    is_own_origin = headers.get("origin") == f"{url.scheme}://{url.netloc}"
    return is_own_origin or _matches(viewer.form.cookie_proof, viewer.cookie_proof)


async def _read_form(viewer: Viewer, request: Request, limit: int) -> None:
    """Reads the submitted form into the viewer. Raises unless one of the console's own pages sent it."""
    try:
        form = await request.form(max_files=1, max_fields=MAX_FIELDS, max_part_size=limit)
    except HTTPException:
        message = f"this form cannot be read; it may have {MAX_FIELDS:,} fields and one file"
        raise BadInputError("invalid_request", message) from None
    viewer.form = FormFields(
        {name: value.replace("\r\n", "\n") for name, value in form.items() if isinstance(value, str)}
    )
    viewer.upload = next((value for value in form.values() if not isinstance(value, str)), None)
    if not _is_from_own_page(viewer):
        raise _stale_form_error()


def _stale_form_error() -> NotAuthorisedError:
    return NotAuthorisedError("stale_form", "this form is from another site or an earlier sign-in; load it again")


def _is_from_its_author(viewer: Viewer) -> bool:
    """Says whether the viewer is signed in as the person to whom the form was served."""
    return viewer.me is not None and _matches(viewer.form.author, viewer.author)


def _keep_form(viewer: Viewer) -> Response:
    """Answers a form whose author is not signed in. It is not carried out, and it is not lost."""
    if viewer.form.author:
        return viewer.ask_for_author(kept_forms.keep(viewer))
    if viewer.me:
        raise _stale_form_error()
    return RedirectResponse("/console/sign-in", 303)


def _redirect_to_sign_in(request: Request) -> Response:
    back = f"{quote(request.url.path)}?{request.url.query}".rstrip("?")
    return RedirectResponse(f"/console/sign-in?{urlencode({'next': back})}", 303)


def _address_error(error: RequestValidationError) -> BadInputError:
    """Says what is wrong with the address of a page."""
    first = error.errors()[0]
    location, name = first["loc"][:2]
    if location == "path":
        return BadInputError("not_found", "there is no such page")
    remedy = "go back to the list's first page" if name == "cursor" else in_plain_words(first)
    return BadInputError("invalid_request", f"the `{name}` in this address cannot be used: {remedy}")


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
            # A form is read even without a sign-in, so that it can be kept. An upload has nothing typed in it.
            if not (viewer.me or OPEN in extra) and (request.method != "POST" or UPLOADS_TO in extra):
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
                        await _read_form(viewer, request, limit)
                        if OPEN not in extra and not _is_from_its_author(viewer):
                            async with anonymous_limit.queue(request, "page"):
                                return await run_in_threadpool(_keep_form, viewer)
                    if viewer.me:
                        return await handle(request)
                    async with anonymous_limit.queue(request, "sign-in"):
                        return await handle(request)
            finally:
                await request.close()

        async def guarded(request: Request) -> Response:
            viewer = request.state.viewer = Viewer(request)
            response = None
            try:
                response = await answer(viewer, request)
            except RequestValidationError as error:
                viewer.problem = client_error(request, _address_error(error))
            except EXPECTED_ERRORS as error:
                viewer.problem = client_error(request, error)
            # Past the rate limit, an anonymous visitor gets only the sign-in page and a sign-in that succeeds.
            refusal = anonymous_limit_of(request).refusal(request)
            if refusal and (viewer.problem or OPEN not in extra):
                response = problem_response(client_error(request, refusal))
            if response is None:
                response = await run_in_threadpool(viewer.render, "error")
            if viewer.cookie != viewer.sent_cookie and OPEN in extra:
                viewer.set_cookie(response, viewer.sign_ins.cookie_name, viewer.cookie)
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
