"""The events that the control plane signs on people's behalf. The rules of `events` hold for them too.

`by` is the principal who asked, or null for the operator at the ledger's own machine.
"""

from typing import Annotated

from pydantic import Field, StringConstraints

from evalledger_schemas.base import (
    Code,
    Count,
    Digest,
    HostScope,
    KeyId,
    PrincipalId,
    PrincipalKind,
    PublicKey,
    RoleName,
    RotatingKey,
    RunId,
    Time,
    omitted_if_none,
)
from evalledger_schemas.events import Body, StreamHead, WorkflowValidated

LogOrigin = Annotated[str, StringConstraints(pattern=r"^evalledger/[0-9a-f]{32}$")]


class ControlBody(Body):
    """The base of the events that the control plane signs, and that no host may sign."""


class LogOpened(ControlBody):
    """Starts a team's log, and names its first keys."""

    TYPE = "log.opened"
    origin: LogOrigin
    control_key: PublicKey
    log_key: PublicKey
    recovery_key: PublicKey


class HostEnrolled(ControlBody):
    """Allows a host's key to sign for the team."""

    TYPE = "host.enrolled"
    public_key: PublicKey
    scope: HostScope


class HostEnrolledBy(HostEnrolled):
    """Allows a host's key to sign for the team. Version 2 adds who asked."""

    VERSION = 2
    by: PrincipalId | None


class HostRetired(ControlBody):
    """Stops a host's key from signing more. What it has signed stays trusted."""

    TYPE = "host.retired"
    host: KeyId
    by: PrincipalId | None


class HostRevoked(ControlBody):
    """Stops a host's key from signing more, and withdraws trust from what it signed since a point in the log."""

    TYPE = "host.revoked"
    host: KeyId
    distrusted_from: Count = Field(description="The first log index at which the key's events are not trusted.")
    by: PrincipalId | None


class KeyRotated(ControlBody):
    """Replaces the control key or the log key. It is signed by the outgoing key, or by the recovery key."""

    TYPE = "key.rotated"
    role: RotatingKey
    public_key: PublicKey
    by: PrincipalId | None


class RunRequested(ControlBody):
    """Queues a run. Its worker must open it with exactly `opening`.

    Version 2 adds `opening.source`.
    """

    TYPE = "run.requested"
    VERSION = 2
    ALSO_READS = (1,)
    opening: WorkflowValidated
    inputs: Digest | None = Field(description="For an import, the list of its uploaded files, in the run's content.")
    parent: RunId | None
    by: PrincipalId | None


class RunAssigned(ControlBody):
    """Hands a run to another host, which continues after `head`."""

    TYPE = "run.assigned"
    host: KeyId
    head: StreamHead | None


class CancelRequested(ControlBody):
    """Asks a run's host to stop."""

    TYPE = "run.cancel_requested"
    by: PrincipalId | None


class RunAbandoned(ControlBody):
    """Closes a run that no host can finish. It can never pass."""

    TYPE = "run.abandoned"
    cause: Code
    head: StreamHead | None


class RunErased(ControlBody):
    """All of the run's content was destroyed."""

    TYPE = "run.erased"
    by: PrincipalId | None


class TeamBody(ControlBody):
    """The base of the events whose stream concerns no run, apart from those of keys."""

    by: PrincipalId | None


class RoleDefined(TeamBody):
    """Sets the permissions of a team's own role."""

    TYPE = "role.defined"
    permissions: list[Annotated[str, StringConstraints(pattern=r"^[a-z][a-z.]{0,63}$")]]


class PrincipalAdded(TeamBody):
    """Adds a person, service or agent. Its name is kept outside the log, so that the name can be removed.

    Version 2 adds `nameDigest`.
    """

    TYPE = "principal.added"
    VERSION = 2
    ALSO_READS = (1,)
    kind: PrincipalKind
    owner: PrincipalId | None
    roles: list[RoleName]
    name_digest: Digest | None = omitted_if_none("The digest of a salt and the name.")


class RolesGranted(TeamBody):
    """Replaces the principal's roles."""

    TYPE = "principal.granted"
    roles: list[RoleName]


class PrincipalRemoved(TeamBody):
    """Removes a principal and all its roles."""

    TYPE = "principal.removed"


class TokenIssued(TeamBody):
    """Issues an API token to a principal."""

    TYPE = "token.issued"
    principal: PrincipalId
    digest: Digest = Field(description="The digest of the token, which has 256 unguessable bits.")
    expires_at: Time | None


class TokenRevoked(TeamBody):
    """Stops an API token from working."""

    TYPE = "token.revoked"
