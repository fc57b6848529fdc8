"""Manages a team's principals, roles and tokens."""

from collections.abc import Sequence

from evalledger_api.operations.handler import Handler
from evalledger_ingestion.control import principals, sign_ins, tokens
from evalledger_kernel.events.access import PRINCIPALS, ROLES, TOKENS
from evalledger_kernel.paging import page_of
from evalledger_kernel.permissions import BUILT_IN_ROLES
from evalledger_schemas.access import (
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
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.operations.team import TeamApi, TokensApi


class TeamHandler(Handler):
    group = TeamApi

    def _principal(self, principal: str) -> Principal:
        return principals.principals(self._writer, [principal])[0]

    def me(self) -> Identity:
        principal = self._principal(self._writer.by) if self._writer.by else None
        return Identity(team=self._team, principal=principal, permissions=sorted(self._caller.permissions))

    def principals(self, *, limit: int, cursor: str | None) -> Page[Principal]:
        ids = self._names_for_page(PRINCIPALS, cursor, limit)
        return page_of([(found.id, found) for found in principals.principals(self._writer, ids)], limit)

    def add(
        self, name: str, roles: Sequence[str], *, kind: PrincipalKind, owner: str | None, idempotency_key: str | None
    ) -> Principal:
        new = NewPrincipal(name=name, kind=kind, roles=list(roles), owner=owner)
        principal, written = principals.add(self._writer, self._caller.new_id("principal", idempotency_key)[:16], new)
        self._caller.note_write(written)
        return self._principal(principal)

    def grant(self, principal: str, roles: Sequence[str]) -> Principal:
        found = principals.find(self._writer, principal).id
        self._caller.note_write(principals.grant(self._writer, found, roles))
        return self._principal(found)

    def remove(self, principal: str) -> Principal:
        found = principals.find(self._writer, principal).id
        self._caller.note_write(principals.remove(self._writer, found))
        return self._principal(found)

    def roles(self, *, limit: int, cursor: str | None) -> Page[Role]:
        names = {name for name in BUILT_IN_ROLES if name > (cursor or "")}
        names.update(self._names_for_page(ROLES, cursor, limit))
        return page_of([(role.name, role) for role in principals.roles(self._writer, sorted(names))], limit)

    def define_role(self, name: str, permissions: Sequence[Permission]) -> Role:
        self._caller.note_write(principals.define_role(self._writer, name, permissions))
        return principals.roles(self._writer, [name])[0]


class TokensHandler(Handler):
    group = TokensApi

    def page(self, *, limit: int, cursor: str | None) -> Page[Token]:
        ids = self._names_for_page(TOKENS, cursor, limit)
        return page_of([(found.id, found) for found in tokens.tokens(self._writer, ids)], limit)

    def create(self, principal: str, *, lifetime_seconds: int | None, idempotency_key: str | None) -> IssuedToken:
        """Issues a token. Its secret is derived from the idempotency key, so a retry gets it though it is not kept."""
        holder = principals.find(self._writer, principal).id
        seed = self._caller.new_id("token", idempotency_key)
        secret = self._ledger.derive("secret", seed, holder, lifetime_seconds)
        token = f"evl_{self._team}_{seed[:16]}_{secret}"
        self._caller.note_write(tokens.issue(self._writer, token, holder, lifetime_seconds))
        return IssuedToken(**dict(tokens.tokens(self._writer, [seed[:16]])[0]), token=token)

    def console_link(self) -> ConsoleLink:
        if self._caller.token is None:
            raise BadInputError(
                "server_needed",
                "a server hosts the console: run `evalledger serve`, and set the variables that it prints",
            )
        holder = sign_ins.SignIn(self._team, self._caller.token)
        secret, expires_at = sign_ins.begin(self._database, self._ledger.derive, "link", holder, self._writer.clock())
        return ConsoleLink(path=f"/console/sign-in?link={secret}", expires_at=expires_at)

    def revoke(self, token_id: str) -> Token:
        self._caller.note_write(tokens.revoke(self._writer, token_id))
        return tokens.tokens(self._writer, [token_id])[0]
