"""The object through which a page reads its request, calls the API with the caller's permissions, and responds."""

import secrets
from collections.abc import Callable
from functools import cached_property
from typing import Any, ParamSpec, TypeVar
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import UploadFile

from evalledger_api.console.forms import FileReaders, FormFields
from evalledger_api.console.rendering import render
from evalledger_api.operations.session import Session
from evalledger_api.web.problems import client_error, status_of
from evalledger_api.web.service import service_of
from evalledger_kernel.paging import all_items
from evalledger_schemas.access import Identity
from evalledger_schemas.api import MAX_PAGE_ITEMS, Page
from evalledger_schemas.errors import BadInputError, LedgerError, NotAuthorisedError
from evalledger_schemas.operations.declaration import operation_of
from evalledger_schemas.operations.public import Api, public_operations

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

_SENT_BEFORE = (
    "this form was already sent with other choices, which were carried out; send it again to submit these as well"
)


def cookie_name(request: Request) -> str:
    """Returns the name of this ledger's cookie. Each has its own, as browsers send a cookie to every port of a host."""
    return f"evalledger_{service_of(request).ledger.derive('cookie')[:8]}"


class Viewer:
    """One request to the console, and the person who made it.

    `me` is None until they have signed in. `problem` is an error for the page to show.
    """

    def __init__(self, request: Request, cookie: str) -> None:
        self.request = request
        self.cookie = cookie
        self.me: Identity | None = None
        self.form = FormFields()
        self.upload: UploadFile | None = None
        self.problem: LedgerError | None = None
        self.readers: FileReaders = request.app.state.readers

    def sign_in(self, session: Session) -> None:
        self._session = session
        self.me = session.team.me()

    @property
    def api(self) -> Api:
        return self._session

    @property
    def csrf(self) -> str:
        """The token that proves that a form came from a page which was served to this cookie."""
        return service_of(self.request).ledger.derive("csrf", self.cookie)

    @property
    def is_secure(self) -> bool:
        return "https" in (self.request.url.scheme, self.request.headers.get("x-forwarded-proto"))

    @property
    def today(self) -> str:
        return service_of(self.request).ledger.clock()[:10]

    @cached_property
    def idempotency_key(self) -> str:
        """The key that stays with a form, so that sending the form twice acts only once."""
        return self.form["key"][:64] or secrets.token_hex(16)

    def require(self, operation: Callable[..., object] | str) -> None:
        """Raises unless the viewer may use an operation, given as its method or, in templates, by its name."""
        self._session.require(public_operations()[operation] if isinstance(operation, str) else operation_of(operation))

    def may(self, operation: Callable[..., object] | str) -> bool:
        """Returns whether the viewer may use an operation."""
        try:
            self.require(operation)
        except NotAuthorisedError:
            return False
        return True

    def attempt(
        self, call: Callable[Arguments, Result], /, *positional: Arguments.args, **named: Arguments.kwargs
    ) -> Result | LedgerError:
        """Returns the result or the error, for a part of a page that says why it cannot be shown."""
        try:
            return call(*positional, **named)
        except LedgerError as error:
            return client_error(self.request, error)

    def maybe(
        self, call: Callable[Arguments, Result], /, *positional: Arguments.args, **named: Arguments.kwargs
    ) -> Result | None:
        """Returns the result, or None after an error, for a part that a page can do without."""
        result = self.attempt(call, *positional, **named)
        return None if isinstance(result, LedgerError) else result

    def all_items(self, list_page: Callable[..., Page[Result]], *arguments: Any) -> list[Result]:
        """Returns the items of every page of a listing."""
        return list(all_items(list_page, *arguments, limit=MAX_PAGE_ITEMS))

    @cached_property
    def _names(self) -> dict[str, str | None]:
        principals = self.all_items(self.api.team.principals) if self.may(self.api.team.principals) else []
        return {
            principal.id: principal.name
            for principal in [*principals, self.me.principal if self.me else None]
            if principal
        }

    def name_of(self, principal: str | None) -> str:
        """Returns what to call a principal. Only an administrator is told the names of others."""
        if not principal:
            return "the operator"
        return self._names.get(principal) or f"principal {principal[:8]}"

    def url_with(self, **changes: object) -> str:
        """Returns a link to this page with some query parameters changed. An empty value removes one."""
        query = {name: value for name, value in {**self.request.query_params, "done": None, **changes}.items() if value}
        return f"?{urlencode(query)}"

    def render(self, template: str, **values: Any) -> Response:
        """Renders a template as the response, with the HTTP status of `problem` if there is one."""
        page = render(template, viewer=self, form=self.form, **values)
        return HTMLResponse(page, status_of(self.problem) if self.problem else 200)

    def submit(self, act: Callable[[], str], show_form: Callable[[], Response]) -> Response:
        """Calls `act` and redirects to the path that it returns. If it raises, shows the form again with the error."""
        try:
            return RedirectResponse(f"/console{act()}", 303)
        except LedgerError as error:
            self.problem = client_error(self.request, error)
        if self.problem.code == "idempotency_mismatch":  # Someone went back to a form that was sent, and changed it.
            self.idempotency_key = secrets.token_hex(16)
            self.problem = BadInputError(self.problem.code, _SENT_BEFORE)
        return show_form()
