"""`client.team`, `client.tokens` and `client.hosts`."""

from collections.abc import Sequence

from evalledger._client.asking import Group, once, segment, valid
from evalledger_host.remote.transport import Call
from evalledger_schemas.access import (
    DEFAULT_TOKEN_SECONDS,
    ConsoleLink,
    HostChoice,
    HostKey,
    HostRevocation,
    HostRotation,
    Identity,
    IssuedToken,
    NewHost,
    NewPrincipal,
    NewToken,
    Permission,
    Principal,
    PrincipalRoles,
    Role,
    RolePermissions,
    Token,
)
from evalledger_schemas.api import Page
from evalledger_schemas.base import HostScope, PrincipalKind


def _listing(path: str, limit: int, cursor: str | None) -> Call:
    return Call("GET", f"/api/v1/{path}", query={"limit": limit, "cursor": cursor})


class Team(Group):
    """A principal is given by name or by id."""

    def me(self) -> Identity:
        return self._ask(Identity, Call("GET", "/api/v1/me"))

    def principals(self, *, limit: int = 100, cursor: str | None = None) -> Page[Principal]:
        return self._ask(Page[Principal], _listing("principals", limit, cursor))

    def add(
        self,
        name: str,
        roles: Sequence[str],
        *,
        kind: PrincipalKind = "person",
        owner: str | None = None,
        idempotency_key: str | None = None,
    ) -> Principal:
        new = valid(NewPrincipal, name=name, kind=kind, roles=list(roles), owner=owner)
        return self._ask(Principal, Call("POST", "/api/v1/principals", new, headers=once(idempotency_key)))

    def grant(self, principal: str, roles: Sequence[str]) -> Principal:
        """Replaces its roles."""
        path = f"/api/v1/principals/{segment(principal, 'principal')}/roles"
        return self._ask(Principal, Call("PUT", path, valid(PrincipalRoles, roles=list(roles))))

    def remove(self, principal: str) -> Principal:
        return self._ask(Principal, Call("DELETE", f"/api/v1/principals/{segment(principal, 'principal')}"))

    def roles(self, *, limit: int = 100, cursor: str | None = None) -> Page[Role]:
        return self._ask(Page[Role], _listing("roles", limit, cursor))

    def define_role(self, name: str, permissions: Sequence[Permission]) -> Role:
        defined = valid(RolePermissions, permissions=list(permissions))
        return self._ask(Role, Call("PUT", f"/api/v1/roles/{segment(name, 'role')}", defined))


class Tokens(Group):
    def page(self, *, limit: int = 100, cursor: str | None = None) -> Page[Token]:
        return self._ask(Page[Token], _listing("tokens", limit, cursor))

    def create(
        self,
        principal: str,
        *,
        lifetime_seconds: int | None = DEFAULT_TOKEN_SECONDS,
        idempotency_key: str | None = None,
    ) -> IssuedToken:
        """With no lifetime, it never expires."""
        new = valid(NewToken, principal=principal, lifetime_seconds=lifetime_seconds)
        return self._ask(IssuedToken, Call("POST", "/api/v1/tokens", new, headers=once(idempotency_key)))

    def console_link(self) -> ConsoleLink:
        """It signs one browser in with this client's rights."""
        return self._ask(ConsoleLink, Call("POST", "/api/v1/me/console-links"))

    def revoke(self, token_id: str) -> Token:
        return self._ask(Token, Call("DELETE", f"/api/v1/tokens/{segment(token_id, 'token')}"))


class Hosts(Group):
    """A host is given by its key's id, and a public key as its 32 bytes in base64."""

    def page(self, *, limit: int = 100, cursor: str | None = None) -> Page[HostKey]:
        return self._ask(Page[HostKey], _listing("hosts", limit, cursor))

    def enrol(self, public_key: str, scope: HostScope) -> HostKey:
        return self._ask(HostKey, Call("POST", "/api/v1/hosts", valid(NewHost, public_key=public_key, scope=scope)))

    def retire(self, host: str) -> HostKey:
        return self._ask(HostKey, Call("POST", "/api/v1/hosts/retire", valid(HostChoice, host=host)))

    def revoke(self, host: str, *, distrusted_from: int = 0) -> HostKey:
        asked = valid(HostRevocation, host=host, distrusted_from=distrusted_from)
        return self._ask(HostKey, Call("POST", "/api/v1/hosts/revoke", asked))

    def rotate(self, host: str, public_key: str) -> HostKey:
        asked = valid(HostRotation, host=host, public_key=public_key)
        return self._ask(HostKey, Call("POST", "/api/v1/hosts/rotate", asked))
