"""The permissions that each kind of action needs. No permission lets a client append an event."""

from typing import get_args

from evalledger_schemas.access import Permission

Permissions = tuple[Permission, ...]

ALL_PERMISSIONS: Permissions = get_args(Permission)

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
