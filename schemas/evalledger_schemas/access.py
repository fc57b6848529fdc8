"""Principals, roles, tokens and keys, as the API takes and gives them."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from evalledger_schemas.base import (
    Count,
    Document,
    HostScope,
    KeyId,
    PrincipalKind,
    PublicKey,
    RoleName,
    RotatingKey,
    Team,
)

Permission = Literal[
    "evaluation.read", "evaluation.content.read", "observability.read", "observability.content.read",
    "evaluation.execute", "evaluation.select", "release.promote", "content.erase", "evaluation.manage",
    "evaluation.publish", "evaluation.review", "scores.write", "observability.write",
    "governance.propose", "governance.review", "governance.approve", "governance.publish", "governance.activate",
    "governance.revoke", "audit.read", "team.admin",
]  # fmt: skip
KeyStatus = Literal["active", "retired", "revoked"]
PrincipalName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9@._+-]{0,127}$")]
Roles = Annotated[list[RoleName], Field(max_length=32)]

DEFAULT_TOKEN_SECONDS = 90 * 86_400


class Role(Document):
    """A named set of permissions."""

    name: str
    permissions: list[str]
    built_in: bool


class RolePermissions(Document):
    permissions: list[Permission] = Field(max_length=100)


class NewRole(RolePermissions):
    name: RoleName


class NewTeam(Document):
    team: Team


class NewPrincipal(Document):
    name: PrincipalName = Field(description="Such as a user name or an address. Letter case is ignored.")
    kind: PrincipalKind = "person"
    roles: Roles
    owner: PrincipalName | None = Field(default=None, description="Who answers for an agent.")


class PrincipalRoles(Document):
    roles: Roles


class Principal(Document):
    """A person, a service or an agent that can hold tokens."""

    id: str
    name: str | None = Field(description="Null once removed.")
    kind: PrincipalKind
    owner: str | None = Field(description="The id of an agent's owner.")
    roles: list[str]
    removed: bool


class Identity(Document):
    """Who the caller is, and what it may do. `principal` is null for the operator at the ledger's own machine."""

    team: str
    principal: Principal | None
    permissions: list[str]


class NewToken(Document):
    principal: PrincipalName
    lifetime_seconds: Annotated[int, Field(ge=1, le=3_650 * 86_400)] | None = Field(
        default=DEFAULT_TOKEN_SECONDS, description="Null for a token that never expires."
    )


class Token(Document):
    """A token's record, without its secret."""

    id: str
    principal: str
    name: str | None = Field(description="The principal's.")
    issued_at: str
    expires_at: str | None
    status: Literal["active", "expired", "revoked"]


class IssuedToken(Token):
    """A new token, with its secret."""

    token: str = Field(description="Shown only here.", repr=False)


class ConsoleLink(Document):
    """A link that signs a browser in to the console."""

    path: str = Field(description="After the server's address. It signs one browser in as the caller.", repr=False)
    expires_at: str


class NewHost(Document):
    public_key: PublicKey = Field(description="The 32 bytes of an Ed25519 key, in base64.")
    scope: HostScope


class HostChoice(Document):
    host: KeyId


class HostRevocation(HostChoice):
    distrusted_from: Count = Field(default=0, description="The first distrusted log index.")


class HostRotation(HostChoice):
    public_key: PublicKey


class HostKey(Document):
    """A key that may, or once might, sign the team's runs."""

    key_id: str
    public_key: str
    scope: HostScope
    status: KeyStatus
    distrusted_from: int | None
    enrolled_at: str | None


class KeyRotation(Document):
    role: RotatingKey


class LedgerKeys(Document):
    """The ids of the ledger's own keys that are in use.

    `verifierKey` is the log key in the form that tools for signed notes take.
    """

    origin: str
    control_key: str
    log_key: str
    recovery_key: str
    verifier_key: str
