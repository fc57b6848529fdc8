"""One request to the console. It calls the API's routes, each behind the check that guards it there."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, TypeVar
from urllib.parse import urlencode

from anyio import from_thread
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse, StreamingResponse
from starlette.datastructures import UploadFile

from evalledger_api.console.forms import Fields
from evalledger_api.console.mounting import Readers
from evalledger_api.console.rendering import render
from evalledger_api.operations.session import Session
from evalledger_api.public import access
from evalledger_api.public.app import ROUTERS
from evalledger_api.public.guard import ClientRoute
from evalledger_api.web.problems import as_told, status_of
from evalledger_api.web.service import service_of
from evalledger_kernel.errors import BadInputError, LedgerError, NotAuthorisedError
from evalledger_kernel.paging import every
from evalledger_schemas.access import Identity
from evalledger_schemas.api import MAX_PAGE_ITEMS, Page

Answer = TypeVar("Answer")

_SENT_BEFORE = "this form was already sent with other choices, and those stand; send it again to add these"


@cache
def _routes() -> dict[object, ClientRoute]:
    """By function and, for templates, by name."""
    found = [route for router in ROUTERS for route in router.routes if isinstance(route, ClientRoute)]
    return {key: route for route in found for key in (route.endpoint, route.name)}


def cookie_name(request: Request) -> str:
    """Browsers send a cookie to every port of a host, so each ledger has a name of its own."""
    return f"evalledger_{service_of(request).ledger.derive('cookie')[:8]}"


class Viewer:
    """`me` is None before signing in. `problem` is what the page is to explain."""

    def __init__(self, request: Request, cookie: str) -> None:
        self.request, self.cookie = request, cookie
        self.me: Identity | None = None
        self.form = Fields()
        self.upload: UploadFile | None = None
        self.problem: LedgerError | None = None
        self.readers: Readers = request.app.state.readers

    def sign_in(self, session: Session) -> None:
        self._session = session
        self.me = self.ask(access.get_identity)

    @property
    def csrf(self) -> str:
        return service_of(self.request).ledger.derive("csrf", self.cookie)

    @property
    def is_secure(self) -> bool:
        return "https" in (self.request.url.scheme, self.request.headers.get("x-forwarded-proto"))

    @property
    def today(self) -> str:
        return service_of(self.request).ledger.clock()[:10]

    @cached_property
    def key(self) -> str:
        """An idempotency key that stays with a form, so that sending it twice does nothing twice."""
        return self.form["key"][:64] or secrets.token_hex(16)

    def require(self, route: object) -> None:
        _routes()[route].check(self._session)

    def may(self, route: object) -> bool:
        with suppress(NotAuthorisedError):
            self.require(route)
            return True
        return False

    def ask(self, route: Callable[..., Answer], **arguments: Any) -> Answer:
        self.require(route)
        return route(client=self._session, **arguments)

    def attempt(self, route: Callable[..., Answer], **arguments: Any) -> Answer | LedgerError:
        """For a part of a page that says why it cannot be shown."""
        try:
            return self.ask(route, **arguments)
        except LedgerError as error:
            return as_told(self.request, error)

    def maybe(self, route: Callable[..., Answer], **arguments: Any) -> Answer | None:
        """For what only adds to a page."""
        return None if isinstance(found := self.attempt(route, **arguments), LedgerError) else found

    def read(self, route: Callable[..., Response], **arguments: Any) -> bytes | LedgerError:
        """The whole of a download that is known to be small."""

        async def whole(response: StreamingResponse) -> bytes:
            return b"".join([block async for block in response.body_iterator if isinstance(block, bytes)])

        found = self.attempt(route, **arguments)
        if isinstance(found, StreamingResponse):
            return from_thread.run(whole, found)
        return found if isinstance(found, LedgerError) else bytes(found.body)

    def every(self, route: Callable[..., Page[Answer]], **arguments: Any) -> list[Answer]:
        return list(every(self.ask, route, limit=MAX_PAGE_ITEMS, **arguments))

    @cached_property
    def _names(self) -> dict[str, str | None]:
        listed = self.every(access.list_principals) if self.may(access.list_principals) else []
        return {one.id: one.name for one in [*listed, self.me.principal if self.me else None] if one}

    def name_of(self, principal: str | None) -> str:
        """Only an administrator is told the names of others."""
        return (self._names.get(principal) or f"principal {principal[:8]}") if principal else "the operator"

    def here(self, **changes: object) -> str:
        query = {name: value for name, value in {**self.request.query_params, "done": None, **changes}.items() if value}
        return f"?{urlencode(query)}"

    def render(self, template: str, **values: Any) -> Response:
        page = render(template, viewer=self, form=self.form, **values)
        return HTMLResponse(page, status_of(self.problem) if self.problem else 200)

    def submit(self, act: Callable[[], str], again: Callable[[], Response]) -> Response:
        """`act` gives the page to go on to. If it is refused, `again` draws the form as it was typed."""
        try:
            return RedirectResponse(f"/console{act()}", 303)
        except LedgerError as error:
            self.problem = as_told(self.request, error)
        if self.problem.code == "idempotency_mismatch":  # Someone went back to a form that was sent, and changed it.
            self.key = secrets.token_hex(16)
            self.problem = BadInputError(self.problem.code, _SENT_BEFORE)
        return again()
