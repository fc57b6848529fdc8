"""Principals, roles, tokens and host keys. A key's id has `/` in it, so it travels in a body."""

from evalledger_api.public.guard import Client, IdempotencyKey, Limit, NameCursor, client_router, needs
from evalledger_kernel.permissions import ADMINISTER, READ_LOG
from evalledger_schemas.access import (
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
    Principal,
    PrincipalName,
    PrincipalRoles,
    Role,
    RolePermissions,
    Token,
)
from evalledger_schemas.api import Page
from evalledger_schemas.base import RoleName, TokenId

router = client_router("team")


@router.get("/me", openapi_extra=needs(()))
def get_identity(client: Client) -> Identity:
    return client.team.me()


@router.post("/me/console-links", status_code=201, openapi_extra=needs(()))
def make_console_link(client: Client) -> ConsoleLink:
    """It works once, for 15 minutes."""
    return client.tokens.console_link()


@router.get("/principals", openapi_extra=needs(ADMINISTER))
def list_principals(client: Client, limit: Limit = 100, cursor: NameCursor = None) -> Page[Principal]:
    return client.team.principals(limit=limit, cursor=cursor)


@router.post("/principals", status_code=201, openapi_extra=needs(ADMINISTER))
def add_principal(new: NewPrincipal, client: Client, key: IdempotencyKey = None) -> Principal:
    return client.team.add(new.name, new.roles, kind=new.kind, owner=new.owner, idempotency_key=key)


@router.put("/principals/{principal}/roles", openapi_extra=needs(ADMINISTER))
def grant_roles(principal: PrincipalName, granted: PrincipalRoles, client: Client) -> Principal:
    """Replaces the roles of the principal with this name or id, from its next request on."""
    return client.team.grant(principal, granted.roles)


@router.delete("/principals/{principal}", openapi_extra=needs(ADMINISTER))
def remove_principal(principal: PrincipalName, client: Client) -> Principal:
    """Forgets its name, and ends its tokens and those of the agents that it owns."""
    return client.team.remove(principal)


@router.get("/roles", openapi_extra=needs(ADMINISTER))
def list_roles(client: Client, limit: Limit = 100, cursor: NameCursor = None) -> Page[Role]:
    return client.team.roles(limit=limit, cursor=cursor)


@router.put("/roles/{name}", openapi_extra=needs(ADMINISTER))
def define_role(name: RoleName, defined: RolePermissions, client: Client) -> Role:
    return client.team.define_role(name, defined.permissions)


@router.get("/tokens", openapi_extra=needs(ADMINISTER))
def list_tokens(client: Client, limit: Limit = 100, cursor: NameCursor = None) -> Page[Token]:
    return client.tokens.page(limit=limit, cursor=cursor)


@router.post("/tokens", status_code=201, openapi_extra=needs(ADMINISTER))
def create_token(new: NewToken, client: Client, key: IdempotencyKey = None) -> IssuedToken:
    return client.tokens.create(new.principal, lifetime_seconds=new.lifetime_seconds, idempotency_key=key)


@router.delete("/tokens/{token}", openapi_extra=needs(ADMINISTER))
def revoke_token(token: TokenId, client: Client) -> Token:
    return client.tokens.revoke(token)


@router.get("/hosts", openapi_extra=needs(READ_LOG))
def list_hosts(client: Client, limit: Limit = 100, cursor: NameCursor = None) -> Page[HostKey]:
    return client.hosts.page(limit=limit, cursor=cursor)


@router.post("/hosts", openapi_extra=needs(ADMINISTER))
def enrol_host(new: NewHost, client: Client) -> HostKey:
    """Enrolling the same key at the same scope again changes nothing."""
    return client.hosts.enrol(new.public_key, new.scope)


@router.post("/hosts/retire", openapi_extra=needs(ADMINISTER))
def retire_host(chosen: HostChoice, client: Client) -> HostKey:
    """The key signs nothing more, and what it signed stays good."""
    return client.hosts.retire(chosen.host)


@router.post("/hosts/revoke", openapi_extra=needs(ADMINISTER))
def revoke_host(asked: HostRevocation, client: Client) -> HostKey:
    """Taints each run in which the key signed an event at or after that index."""
    return client.hosts.revoke(asked.host, distrusted_from=asked.distrusted_from)


@router.post("/hosts/rotate", openapi_extra=needs(ADMINISTER))
def rotate_host(asked: HostRotation, client: Client) -> HostKey:
    """Enrols the new key at the old one's scope, and retires the old one."""
    return client.hosts.rotate(asked.host, asked.public_key)
