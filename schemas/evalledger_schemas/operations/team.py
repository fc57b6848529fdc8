"""Declares the operations on a team's principals, roles, tokens and host keys."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from evalledger_schemas.access import (
    DEFAULT_TOKEN_SECONDS,
    ConsoleLink,
    HostChoice,
    HostImpact,
    HostKey,
    HostName,
    HostRevocation,
    HostRotation,
    Identity,
    IssuedToken,
    ListedHost,
    NewHost,
    NewPrincipal,
    NewToken,
    Permission,
    Principal,
    PrincipalName,
    PrincipalRoles,
    Role,
    RolePermissions,
    Token,
)
from evalledger_schemas.api import Page
from evalledger_schemas.base import Count, HostScope, KeyId, PrincipalKind, RoleName, TokenId
from evalledger_schemas.operations.declaration import ApiGroup, ObjectKind, operation
from evalledger_schemas.operations.parameters import IdempotencyKey, Limit, NameCursor
from evalledger_schemas.permissions import ADMINISTER, READ_LOG


class TeamApi(ApiGroup):
    """Manages a team's principals and roles. A principal is given by name or by id."""

    @operation("get_identity", "GET", "/api/v1/me", needs=())
    def me(self) -> Identity:
        """Returns the caller's team, principal and permissions."""

    @operation("list_principals", "GET", "/api/v1/principals", needs=ADMINISTER)
    def principals(self, *, limit: Limit = 100, cursor: NameCursor = None) -> Page[Principal]:
        """Lists the team's people, services and agents."""

    @operation("add_principal", "POST", "/api/v1/principals", needs=ADMINISTER, status=201, body=NewPrincipal)
    def add(
        self,
        name: str,
        roles: Sequence[str],
        *,
        kind: PrincipalKind = "person",
        owner: str | None = None,
        idempotency_key: IdempotencyKey = None,
    ) -> Principal:
        """Adds a person, a service or an agent to the team."""

    @operation("grant_roles", "PUT", "/api/v1/principals/{principal}/roles", needs=ADMINISTER, body=PrincipalRoles)
    def grant(self, principal: PrincipalName, roles: Sequence[str]) -> Principal:
        """Replaces the roles of the principal with this name or id, from its next request on."""

    @operation("remove_principal", "DELETE", "/api/v1/principals/{principal}", needs=ADMINISTER)
    def remove(self, principal: PrincipalName) -> Principal:
        """Removes a principal: forgets its name, and ends its tokens and those of the agents that it owns."""

    @operation("list_roles", "GET", "/api/v1/roles", needs=ADMINISTER)
    def roles(self, *, limit: Limit = 100, cursor: NameCursor = None) -> Page[Role]:
        """Lists the built-in roles and the team's own."""

    @operation("define_role", "PUT", "/api/v1/roles/{name}", needs=ADMINISTER, body=RolePermissions)
    def define_role(self, name: Annotated[RoleName, ObjectKind("role")], permissions: Sequence[Permission]) -> Role:
        """Creates one of the team's own roles, or replaces its permissions."""


class TokensApi(ApiGroup):
    """Manages the tokens with which principals call the API."""

    @operation("list_tokens", "GET", "/api/v1/tokens", needs=ADMINISTER)
    def page(self, *, limit: Limit = 100, cursor: NameCursor = None) -> Page[Token]:
        """Lists the team's tokens, without their secrets."""

    @operation("create_token", "POST", "/api/v1/tokens", needs=ADMINISTER, status=201, body=NewToken)
    def create(
        self,
        principal: str,
        *,
        lifetime_seconds: int | None = DEFAULT_TOKEN_SECONDS,
        idempotency_key: IdempotencyKey = None,
    ) -> IssuedToken:
        """Issues a token for a principal. With a null lifetime, it never expires."""

    @operation("revoke_token", "DELETE", "/api/v1/tokens/{token}", needs=ADMINISTER)
    def revoke(self, token_id: Annotated[TokenId, Field(alias="token")]) -> Token:
        """Ends a token at once."""

    @operation("make_console_link", "POST", "/api/v1/me/console-links", needs=(), status=201)
    def console_link(self) -> ConsoleLink:
        """Makes a link that signs one browser in to the console as the caller. It works once, for 15 minutes."""


class HostsApi(ApiGroup):
    """Manages the keys that may sign a team's runs.

    A host is given by its key's id, which has `/` in it and so never travels in the path. A public key is given as
    its 32 bytes in base64.
    """

    @operation("list_hosts", "GET", "/api/v1/hosts", needs=READ_LOG)
    def page(self, *, limit: Limit = 100, cursor: NameCursor = None) -> Page[ListedHost]:
        """Lists the team's host keys of every status, with their runs and when each was last seen."""

    @operation("enrol_host", "POST", "/api/v1/hosts", needs=ADMINISTER, body=NewHost)
    def enrol(self, public_key: str, scope: HostScope, *, name: str | None = None) -> HostKey:
        """Lets a key sign runs at a scope. Enrolling the same key at the same scope again only sets a name."""

    @operation("rename_host", "POST", "/api/v1/hosts/rename", needs=ADMINISTER, body=HostName)
    def rename(self, host: str, name: str | None) -> HostKey:
        """Sets or removes a key's name. The log does not record it."""

    @operation("get_host_impact", "GET", "/api/v1/hosts/impact", needs=ADMINISTER)
    def impact(self, host: KeyId, *, distrusted_from: Count = 0) -> HostImpact:
        """Says how many runs a revocation from that index would taint, and whether the key is the last worker's."""

    @operation("retire_host", "POST", "/api/v1/hosts/retire", needs=ADMINISTER, body=HostChoice)
    def retire(self, host: str) -> HostKey:
        """Stops a key from signing anything more. What it has signed stays trusted."""

    @operation("revoke_host", "POST", "/api/v1/hosts/revoke", needs=ADMINISTER, body=HostRevocation)
    def revoke(self, host: str, *, distrusted_from: int = 0) -> HostKey:
        """Revokes a key, and taints each run in which it signed an event at or after that index of the log."""

    @operation("rotate_host", "POST", "/api/v1/hosts/rotate", needs=ADMINISTER, body=HostRotation)
    def rotate(self, host: str, public_key: str) -> HostKey:
        """Enrols the new key with the old one's scope and name, and retires the old one."""
