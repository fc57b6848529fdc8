"""What each kind of act needs, and the roles that every team has. No permission appends an event."""

from collections.abc import Collection
from typing import get_args

from evalledger_kernel.errors import NotAuthorisedError
from evalledger_schemas.access import Permission

Permissions = tuple[Permission, ...]

EVERY: Permissions = get_args(Permission)

SEE_RUNS: Permissions = ("evaluation.read",)
SEE_CONTENT: Permissions = (*SEE_RUNS, "evaluation.content.read")
SEE_SPANS: Permissions = ("observability.read",)
SEE_SPAN_BODIES: Permissions = (*SEE_SPANS, "observability.content.read")
SEE_EVIDENCE: Permissions = (*SEE_CONTENT, *SEE_SPAN_BODIES)
SEND_SPANS: Permissions = ("observability.write",)
EXECUTE: Permissions = ("evaluation.execute",)
SELECT: Permissions = ("evaluation.select",)
MANAGE: Permissions = ("evaluation.manage",)
PROMOTE: Permissions = ("release.promote",)
LABEL: Permissions = ("evaluation.review",)
POST_SCORES: Permissions = ("scores.write",)
PUBLISH: Permissions = ("evaluation.publish",)
ERASE: Permissions = ("content.erase",)
READ_LOG: Permissions = ("audit.read",)
EXPORT: Permissions = (*SEE_CONTENT, *READ_LOG)
ADMINISTER: Permissions = ("team.admin",)
STEPS: dict[str, Permissions] = {
    name.removeprefix("governance."): (name,) for name in EVERY if name.startswith("governance.")
}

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
    "admin": EVERY,
}  # fmt: skip


def require(granted: Collection[str], needed: Collection[str]) -> None:
    if lacking := sorted(set(needed) - set(granted)):
        raise NotAuthorisedError(
            "forbidden", f"this needs {' and '.join(lacking)}; ask the team's administrator for a role that has it"
        )
