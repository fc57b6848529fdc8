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
    omitted_if_none,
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
    name: str | None = Field(description="Null once removed, or if it was altered in the database.")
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
    name: str | None = omitted_if_none("A label for people, of up to 64 characters. It is not signed.")


class HostChoice(Document):
    host: KeyId


class HostName(HostChoice):
    name: str | None = Field(description="Up to 64 characters. Null or blank removes the name.")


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
    name: str | None = Field(default=None, description="A label for people. It is not signed, and need not be unique.")


class ListedHost(HostKey):
    """A host's key, with what it has been used for."""

    runs: int = Field(description="The runs in which it signed an event, even of a later grading pass or decision.")
    last_seen_at: str | None = Field(description="The later of its host's last call, to the minute, and last event.")


class HostImpact(Document):
    """What stopping a host's key would do."""

    distrusted_from: int = Field(description="The index that was asked about, or an earlier one that is in force.")
    tainted_runs: int = Field(description="The runs that the key would have tainted after a revocation from there.")
    already_tainted: int = Field(description="Those of them that an earlier revocation of this key taints.")
    dependent_runs: int = Field(description="The other runs whose verdicts rest on an event that would be distrusted.")
    last_worker: bool = Field(description="Whether it is the only active key with the scope `managed`.")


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
