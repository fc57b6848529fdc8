"""The routes that sign in to the console, with a token or a one-time link, and sign out."""

import re
from typing import Annotated

from fastapi import Query, Response

from evalledger_api.console.guard import OPEN, CurrentViewer, console_router
from evalledger_api.operations.ledger import Ledger
from evalledger_api.operations.session import Session
from evalledger_api.web.service import service_of
from evalledger_ingestion.control import sign_ins
from evalledger_schemas.errors import NotAuthorisedError

router = console_router()


def _invalid_link_error() -> NotAuthorisedError:
    return NotAuthorisedError(
        "unauthenticated", "this link has been used or has expired; `evalledger console` prints a new one"
    )


def _session_of_link(ledger: Ledger, link: str) -> Session:
    if (holder := sign_ins.find(ledger.database, "link", link, ledger.clock())) is None:
        raise _invalid_link_error()
    return Session.of_sign_in(ledger, holder)


@router.get("/sign-in", openapi_extra={OPEN: True})
def sign_in_page(viewer: CurrentViewer, link: str = "", back: Annotated[str, Query(alias="next")] = "") -> Response:
    """Shows the sign-in form.

    Opening a link does nothing until its button is pressed. So a link preview cannot use it up, and an attacker's link
    cannot sign anyone in unnoticed.
    """
    invited = None
    try:
        invited = _session_of_link(service_of(viewer.request).ledger, link).team.me() if link else None
    except NotAuthorisedError as error:
        viewer.problem = error
    return viewer.render("sign_in", link=link, invited=invited, back=back)


@router.post("/sign-in", openapi_extra={OPEN: True})
def sign_in(viewer: CurrentViewer) -> Response:
    """Exchanges a token or a link for a new cookie, and goes on to the page that was first asked for."""
    ledger = service_of(viewer.request).ledger
    link = viewer.form["link"]
    back = viewer.form["next"]

    def act() -> str:
        session = _session_of_link(ledger, link) if link else Session.of_token(ledger, viewer.form["token"].strip())
        caller = session.caller
        if link and not sign_ins.end(ledger.database, link):
            raise _invalid_link_error()
        assert caller.token
        sign_ins.end(ledger.database, viewer.cookie)
        viewer.cookie, _ = sign_ins.begin(
            ledger.database, "cookie", sign_ins.SignIn(caller.team, caller.token), ledger.clock()
        )
        return back.removeprefix("/console") if re.fullmatch(r"/console/[a-z][!-~]*", back) else "/runs"

    return viewer.submit(act, lambda: sign_in_page(viewer, back=back))


@router.post("/sign-out")
def sign_out(viewer: CurrentViewer) -> Response:
    def act() -> str:
        sign_ins.end(service_of(viewer.request).ledger.database, viewer.cookie)
        return "/sign-in"

    return viewer.submit(act, lambda: viewer.render("error"))
