"""One request to the console. Pages call the API's operations through it, with the signed-in caller's permissions."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, ParamSpec, TypeVar
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import UploadFile

from evalledger_api.console.forms import Fields
from evalledger_api.console.mounting import Readers
from evalledger_api.console.rendering import render
from evalledger_api.operations.session import Session
from evalledger_api.web.problems import as_told, status_of
from evalledger_api.web.service import service_of
from evalledger_kernel.errors import BadInputError, LedgerError, NotAuthorisedError
from evalledger_kernel.paging import every
from evalledger_schemas.access import Identity
from evalledger_schemas.api import MAX_PAGE_ITEMS, Page
from evalledger_schemas.operations.declaration import operation_of
from evalledger_schemas.operations.public import Api, public_operations

Answer = TypeVar("Answer")
Arguments = ParamSpec("Arguments")

_SENT_BEFORE = "this form was already sent with other choices, and those stand; send it again to add these"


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
        self.me = session.team.me()

    @property
    def api(self) -> Api:
        return self._session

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

    def require(self, operation: Callable[..., object] | str) -> None:
        """Raises unless the viewer may use an operation, given as its method or, in templates, by its name."""
        self._session.require(public_operations()[operation] if isinstance(operation, str) else operation_of(operation))

    def may(self, operation: Callable[..., object] | str) -> bool:
        with suppress(NotAuthorisedError):
            self.require(operation)
            return True
        return False

    def attempt(
        self, call: Callable[Arguments, Answer], /, *positional: Arguments.args, **named: Arguments.kwargs
    ) -> Answer | LedgerError:
        """Returns the result or the error, for a part of a page that says why it cannot be shown."""
        try:
            return call(*positional, **named)
        except LedgerError as error:
            return as_told(self.request, error)

    def maybe(
        self, call: Callable[Arguments, Answer], /, *positional: Arguments.args, **named: Arguments.kwargs
    ) -> Answer | None:
        """Returns the result, or None after an error, for a part that a page can do without."""
        result = self.attempt(call, *positional, **named)
        return None if isinstance(result, LedgerError) else result

    def all_items(self, list_page: Callable[..., Page[Answer]], *arguments: Any) -> list[Answer]:
        return list(every(list_page, *arguments, limit=MAX_PAGE_ITEMS))

    @cached_property
    def _names(self) -> dict[str, str | None]:
        listed = self.all_items(self.api.team.principals) if self.may(self.api.team.principals) else []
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
