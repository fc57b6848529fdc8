"""A team's principals, roles and tokens."""

from collections.abc import Sequence

from evalledger_api.operations.ledger import Caller, page
from evalledger_ingestion.control import principals, sign_ins, tokens
from evalledger_kernel.errors import BadInputError
from evalledger_kernel.events.access import PRINCIPALS, ROLES, TOKENS
from evalledger_kernel.permissions import BUILT_IN_ROLES
from evalledger_schemas.access import (
    DEFAULT_TOKEN_SECONDS,
    ConsoleLink,
    Identity,
    IssuedToken,
    NewPrincipal,
    Permission,
    Principal,
    Role,
    Token,
)
from evalledger_schemas.api import Page
from evalledger_schemas.base import PrincipalKind


class Team:
    def __init__(self, caller: Caller) -> None:
        self._caller, self._plane, self._permissions = caller, caller.plane, caller.permissions

    def _principal(self, principal: str) -> Principal:
        return principals.principals(self._plane, [principal])[0]

    def me(self) -> Identity:
        principal = self._principal(self._plane.by) if self._plane.by else None
        return Identity(team=self._plane.team, principal=principal, permissions=sorted(self._permissions))

    def principals(self, *, limit: int = 100, cursor: str | None = None) -> Page[Principal]:
        ids = principals.listed(self._plane, PRINCIPALS, cursor or "", limit + 1)
        return page([(found.id, found) for found in principals.principals(self._plane, ids)], limit)

    def add(
        self,
        name: str,
        roles: Sequence[str],
        *,
        kind: PrincipalKind = "person",
        owner: str | None = None,
        idempotency_key: str | None = None,
    ) -> Principal:
        new = NewPrincipal(name=name, kind=kind, roles=list(roles), owner=owner)
        principal, written = principals.add(self._plane, self._caller.new_id("principal", idempotency_key)[:16], new)
        self._caller.wrote(written)
        return self._principal(principal)

    def grant(self, principal: str, roles: Sequence[str]) -> Principal:
        found = principals.find(self._plane, principal).id
        self._caller.wrote(principals.grant(self._plane, found, roles))
        return self._principal(found)

    def remove(self, principal: str) -> Principal:
        found = principals.find(self._plane, principal).id
        self._caller.wrote(principals.remove(self._plane, found))
        return self._principal(found)

    def roles(self, *, limit: int = 100, cursor: str | None = None) -> Page[Role]:
        after = cursor or ""
        names = {*principals.listed(self._plane, ROLES, after, limit + 1), *(n for n in BUILT_IN_ROLES if n > after)}
        return page([(role.name, role) for role in principals.roles(self._plane, sorted(names))], limit)

    def define_role(self, name: str, permissions: Sequence[Permission]) -> Role:
        self._caller.wrote(principals.define_role(self._plane, name, permissions))
        return principals.roles(self._plane, [name])[0]


class Tokens:
    def __init__(self, caller: Caller) -> None:
        self._caller, self._plane = caller, caller.plane

    def page(self, *, limit: int = 100, cursor: str | None = None) -> Page[Token]:
        ids = principals.listed(self._plane, TOKENS, cursor or "", limit + 1)
        return page([(found.id, found) for found in tokens.tokens(self._plane, ids)], limit)

    def create(
        self,
        principal: str,
        *,
        lifetime_seconds: int | None = DEFAULT_TOKEN_SECONDS,
        idempotency_key: str | None = None,
    ) -> IssuedToken:
        """The secret is derived from the idempotency key, which is kept nowhere, so that a retry can be given it."""
        holder, seed = principals.find(self._plane, principal).id, self._caller.new_id("token", idempotency_key)
        secret = self._caller.ledger.derive("secret", seed, holder, lifetime_seconds)
        token = f"evl_{self._plane.team}_{seed[:16]}_{secret}"
        self._caller.wrote(tokens.issue(self._plane, token, holder, lifetime_seconds))
        return IssuedToken(**dict(tokens.tokens(self._plane, [seed[:16]])[0]), token=token)

    def console_link(self) -> ConsoleLink:
        if self._caller.token is None:
            raise BadInputError(
                "server_needed",
                "a server hosts the console: run `evalledger serve`, and set the variables that it prints",
            )
        holder = sign_ins.SignIn(self._plane.team, self._caller.token)
        secret, expires_at = sign_ins.begin(self._caller.ledger.database, "link", holder, self._plane.clock())
        return ConsoleLink(path=f"/console/sign-in?link={secret}", expires_at=expires_at)

    def revoke(self, token_id: str) -> Token:
        self._caller.wrote(tokens.revoke(self._plane, token_id))
        return tokens.tokens(self._plane, [token_id])[0]
