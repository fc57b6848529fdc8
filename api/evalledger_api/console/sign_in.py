"""The routes that sign in to the console, with a token or a one-time link, and sign out."""

import re
from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import Query, Response
from fastapi.responses import RedirectResponse

from evalledger_api.console import kept_forms
from evalledger_api.console.guard import OPEN, CurrentViewer, console_router
from evalledger_api.console.viewer import Viewer
from evalledger_api.operations.session import Session
from evalledger_api.web.guard import BODY_LIMIT
from evalledger_api.web.problems import client_error
from evalledger_api.web.service import service_of
from evalledger_ingestion.control import sign_ins
from evalledger_schemas.errors import NotAuthorisedError

router = console_router()

_HOME = "/console/runs"


def _invalid_link_error() -> NotAuthorisedError:
    return NotAuthorisedError(
        "unauthenticated", "this link has been used or has expired; `evalledger console` prints a new one"
    )


def _session_of_link(viewer: Viewer, link: str) -> Session:
    session = viewer.sign_ins.session_of("link", link)
    if session is None:
        raise _invalid_link_error()
    return session


def _own_address(address: str) -> str:
    """Returns the address if it is that of one of the console's pages, and otherwise ""."""
    return address if re.fullmatch(r"/console/(?!sign-)[a-z][!-~]*", address) else ""


def _address_cookie(viewer: Viewer) -> str:
    """Returns the name of the cookie that holds the address which was asked for, since a link cannot know it."""
    return f"{viewer.sign_ins.cookie_name}_next"


def _sign_in(viewer: Viewer) -> None:
    """Exchanges the form's token or link for a new cookie. A whole link may be pasted in place of a token."""
    typed = viewer.form["token"].strip()
    pasted = re.search(r"[?&]link=([\w-]+)", typed)
    link = pasted[1] if pasted else viewer.form["link"]
    if link:
        session = _session_of_link(viewer, link)
        if not viewer.sign_ins.end(link):
            raise _invalid_link_error()
    elif viewer.sign_ins.takes_tokens:
        session = Session.of_token(service_of(viewer.request).ledger, typed)
    else:
        raise NotAuthorisedError("unauthenticated", "only the link that `evalledger console` prints signs in here")
    viewer.sign_ins.end(viewer.cookie)
    viewer.cookie = viewer.sign_ins.begin(session)
    viewer.sign_in(session)


@router.get("/sign-in", openapi_extra={OPEN: True})
def sign_in_page(viewer: CurrentViewer, link: str = "", back: Annotated[str, Query(alias="next")] = "") -> Response:
    """Shows the sign-in form.

    Opening a link does nothing until its button is pressed. So a link preview cannot use it up, and an attacker's link
    cannot sign anyone in unnoticed.
    """
    request = viewer.request
    asked = _own_address(back)
    if asked and viewer.me and not link:  # Another tab has signed in meanwhile.
        return RedirectResponse(asked, 303)
    invited = None
    try:
        invited = _session_of_link(viewer, link).team.me() if link else None
    except NotAuthorisedError as error:
        viewer.problem = error
    remembered = _own_address(unquote(request.cookies.get(_address_cookie(viewer), "")))
    response = viewer.render("sign_in", link=link, invited=invited, back=asked or remembered)
    if asked and request.headers.get("sec-fetch-dest", "document") == "document":  # A live update asks for nothing.
        viewer.set_cookie(response, _address_cookie(viewer), quote(asked, safe=""), sign_ins.SECONDS["link"])
    return response


@router.post("/sign-in", openapi_extra={OPEN: True})
def sign_in(viewer: CurrentViewer) -> Response:
    """Signs in, and goes on to the page that was first asked for."""
    back = _own_address(viewer.form["next"])

    def act() -> str:
        _sign_in(viewer)
        return (back or _HOME).removeprefix("/console")

    response = viewer.submit(act, lambda: viewer.render("sign_in", back=back))
    if not viewer.problem and _address_cookie(viewer) in viewer.request.cookies:
        viewer.set_cookie(response, _address_cookie(viewer), "", seconds=0)
    return response


@router.post("/sign-in/resume", openapi_extra={OPEN: True, BODY_LIMIT: kept_forms.MAX_KEPT_BYTES})
def resume_form(viewer: CurrentViewer) -> Response:
    """Signs in, unless another tab has done so, and offers a kept form to its author. It does not send that form."""
    encrypted = viewer.form["kept"]
    try:
        if viewer.form["do"] != "continue":
            _sign_in(viewer)
        elif not viewer.me:
            raise NotAuthorisedError("unauthenticated", "this browser is not signed in yet")
    except NotAuthorisedError as error:
        viewer.problem = client_error(viewer.request, error)
        return viewer.render("sign_in", kept=encrypted)
    kept = kept_forms.reopen(viewer, encrypted)
    return viewer.render("kept_form", kept=kept) if kept else viewer.ask_for_author(encrypted)


@router.post("/sign-out", openapi_extra={OPEN: True})
def sign_out(viewer: CurrentViewer) -> Response:
    """Ends the browser's sign-in, if it still has one."""
    viewer.sign_ins.end(viewer.cookie)
    return RedirectResponse("/console/sign-in", 303)
