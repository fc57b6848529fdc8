"""The one place where a client's permissions are checked, and the parameters that routes share."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response

from evalledger_api.operations.session import Session
from evalledger_api.web.guard import ANY_JSON, BODY_LIMIT, GuardedRoute
from evalledger_api.web.service import service_of
from evalledger_kernel.permissions import Permissions, require
from evalledger_schemas.api import MAX_PAGE_ITEMS
from evalledger_schemas.base import MAX_SAFE_INTEGER

PERMISSIONS = "x-permissions"
ANY_PERMISSION = "x-any-permission"


def needs(permissions: Permissions) -> dict[str, Any]:
    """For `openapi_extra`. What the document says of a route is what its guard enforces."""
    return {PERMISSIONS: sorted(set(permissions)), "security": [{"token": []}]}


class ClientRoute(GuardedRoute):
    def check(self, session: Session) -> None:
        assert self.openapi_extra
        require(session.permissions, self.openapi_extra[PERMISSIONS])
        if (any_of := self.openapi_extra.get(ANY_PERMISSION)) and session.permissions.isdisjoint(any_of):
            require(session.permissions, any_of[:1])

    def admit(self, request: Request, token: str) -> None:
        service = service_of(request)
        session = Session.of_token(service.ledger, token)
        request.state.team, request.state.caller = session.caller.team, session.caller.plane.by
        service.client_rate.spend(session.caller.team, session.caller.plane.by)
        self.check(session)
        request.state.session = session
        request.state.admit_again = lambda: self.admit(request, token)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        if PERMISSIONS not in (self.openapi_extra or {}):
            raise TypeError(f"the route {self.name} does not say what it needs")
        handle = super().get_route_handler()

        async def with_position(request: Request) -> Response:
            response = await handle(request)
            if (position := request.state.session.caller.position) is not None:
                response.headers["Ledger-Position"] = str(position)
            return response

        return with_position


def client_router(tag: str, prefix: str = "/api/v1") -> APIRouter:
    return APIRouter(prefix=prefix, tags=[tag], route_class=ClientRoute)


async def _session(request: Request) -> Session:
    session: Session = request.state.session
    return session


def cursor_of(pattern: str) -> Any:
    return Query(pattern=f"^{pattern}$", description="The `next` of the page before.")


NUMBER = "[0-9]{1,16}"
TAKES_A_POLICY = {ANY_JSON: True, BODY_LIMIT: 1 << 20}

Client = Annotated[Session, Depends(_session)]
Reference = Annotated[str, Path(max_length=64, description="An id, a unique prefix of one, or `latest`.")]
RowIndex = Annotated[int, Path(ge=0, le=MAX_SAFE_INTEGER, description="A row's `index`.")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE_ITEMS)]
RowCursor = Annotated[str | None, cursor_of(rf"[0-2](\.{NUMBER}){{3}}")]
Prefix = Annotated[str, Path(max_length=64, description="An id, or a unique prefix of one.")]
NumberCursor = Annotated[str | None, cursor_of(NUMBER)]
NameCursor = Annotated[str | None, cursor_of("[a-z0-9_-]{1,100}")]
Position = Annotated[
    int | None,
    Query(ge=0, le=MAX_SAFE_INTEGER, description="Wait only for this position of the log, and not for its end."),
]
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="Sending the request again with the same key gives what it made the first time.",
    ),
]
