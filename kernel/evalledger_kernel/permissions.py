"""The built-in roles, and the check that a caller has the permissions that an action needs."""

from collections.abc import Collection, Sequence

from evalledger_schemas.errors import NotAuthorisedError
from evalledger_schemas.permissions import (
    ALL_PERMISSIONS,
    EXECUTE,
    EXPORT,
    PUBLISH,
    READ_LOG,
    SEE_EVIDENCE,
    SEE_RUNS,
    SEE_SPANS,
    Permissions,
)

_CI: Permissions = (*EXPORT, *EXECUTE, *PUBLISH)

# A team's own role of the same name takes precedence, so that adding one here never widens anyone's rights.
BUILT_IN_ROLES: dict[str, Permissions] = {
    "viewer": (*SEE_RUNS, *SEE_SPANS),
    "auditor": (*SEE_RUNS, *READ_LOG),
    "ci": _CI,
    "developer": (
        *_CI, *SEE_EVIDENCE, "evaluation.manage", "evaluation.select", "scores.write", "observability.write",
        "governance.propose",
    ),
    "reviewer": (*SEE_EVIDENCE, "evaluation.review", "governance.review"),
    "releaser": (
        *SEE_EVIDENCE, *READ_LOG, "release.promote", "governance.review", "governance.approve", "governance.publish",
        "governance.activate", "governance.revoke",
    ),
    "admin": ALL_PERMISSIONS,
}  # fmt: skip


def require(granted: Collection[str], all_of: Collection[str], any_of: Sequence[str] = ()) -> None:
    """Raises `forbidden` unless all of the first permissions are granted, and one of the second if there are any."""
    lacking = sorted(set(all_of) - set(granted))
    if not lacking and set(any_of).isdisjoint(granted):
        lacking = list(any_of[:1])
    if lacking:
        raise NotAuthorisedError(
            "forbidden", f"this needs {' and '.join(lacking)}; ask the team's administrator for a role that has it"
        )
