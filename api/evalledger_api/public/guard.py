"""Authenticates a client's token, and checks its permissions, before a public route reads the request's body."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response

from evalledger_api.operations.session import Session
from evalledger_api.web.guard import GuardedRoute
from evalledger_api.web.service import service_of
from evalledger_kernel.permissions import require
from evalledger_schemas.permissions import Permissions

_ALL_OF = "x-permissions"
_ANY_OF = "x-any-permission"


def needs(all_of: Permissions, any_of: Permissions = ()) -> dict[str, Any]:
    """States a route's permissions as OpenAPI extensions. The guard enforces exactly what the document says."""
    extensions: dict[str, Any] = {_ALL_OF: sorted(set(all_of)), "security": [{"token": []}]}
    if any_of:
        extensions[_ANY_OF] = list(any_of)
    return extensions


def session_of(request: Request) -> Session:
    """Returns the session that the guard opened for this request."""
    session: Session = request.state.session
    return session


class ClientRoute(GuardedRoute):
    """A route that takes a client's token. It cannot be made without stating its permissions."""

    def authorise(self, request: Request, token: str) -> None:
        assert self.openapi_extra
        service = service_of(request)
        session = Session.of_token(service.ledger, token)
        request.state.team = session.caller.team
        request.state.caller = session.caller.writer.by
        service.client_rate.require(request.state.team, request.state.caller)
        require(session.caller.permissions, self.openapi_extra[_ALL_OF], self.openapi_extra.get(_ANY_OF, ()))
        request.state.session = session
        request.state.authorise_again = lambda: self.authorise(request, token)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        if _ALL_OF not in (self.openapi_extra or {}):
            raise TypeError(f"the route {self.name} does not say what it needs")
        handle = super().get_route_handler()

        async def with_position(request: Request) -> Response:
            response = await handle(request)
            position = session_of(request).caller.position
            if position is not None:
                response.headers["Ledger-Position"] = str(position)
            return response

        return with_position
