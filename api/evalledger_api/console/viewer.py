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
from evalledger_api.console.sign_in_store import SignInStore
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


class Viewer:
    """One request to the console, and the person who made it.

    `me` is None until they have signed in. `problem` is an error for the page to show. On a local
    ledger the viewer is its operator, and `me.principal` is None.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self.sign_ins: SignInStore = request.app.state.sign_ins
        self.sent_cookie = request.cookies.get(self.sign_ins.cookie_name)
        self.cookie = self.sent_cookie or secrets.token_urlsafe(32)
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
    def cookie_proof(self) -> str:
        """A value that proves that a form came from a page which was served to this cookie."""
        return service_of(self.request).ledger.derive("csrf", self.cookie)

    @property
    def author(self) -> str:
        """A value that stands for the person, in each of their sign-ins. It is empty until they have signed in."""
        if not self.me:
            return ""
        principal = self.me.principal.id if self.me.principal else None
        return service_of(self.request).ledger.derive("author", self.me.team, principal)

    @property
    def csrf(self) -> str:
        """The token that each form carries, which says to which cookie and which person it was served."""
        return f"{self.cookie_proof}.{self.author}"

    def set_cookie(self, response: Response, name: str, value: str, seconds: int | None = None) -> None:
        """Sets a cookie that only the console's pages get, and only over TLS if this request came that way."""
        is_secure = "https" in (self.request.url.scheme, self.request.headers.get("x-forwarded-proto"))
        response.set_cookie(name, value, max_age=seconds, path="/console", httponly=True, secure=is_secure)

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

    def refusal(self, operation: Callable[..., object] | str) -> NotAuthorisedError | None:
        """Returns the error that names the permissions which the viewer lacks for an operation, if they lack any."""
        try:
            self.require(operation)
        except NotAuthorisedError as error:
            return error
        return None

    def may(self, operation: Callable[..., object] | str) -> bool:
        """Returns whether the viewer may use an operation."""
        return self.refusal(operation) is None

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

    def ask_for_author(self, kept: str) -> Response:
        """Responds to a form whose author is not signed in, with a sign-in page that keeps the encrypted form."""
        if self.me:
            message = "someone else filled in this form, or is signed in now, so nothing was done"
            self.problem = client_error(self.request, NotAuthorisedError("stale_form", message))
        else:
            message = "your sign-in has ended, so nothing was done"
            self.problem = client_error(self.request, NotAuthorisedError("unauthenticated", message))
        return self.render("sign_in", kept=kept)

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
