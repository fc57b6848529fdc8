"""A team's grading settings and funds, and the checks that a paid call must pass against them.

Each `why_` function returns a key of `REMEDIES`, or None if it finds nothing wrong.
"""

from decimal import Decimal
from typing import Any

from evalledger_kernel.cost import add_usd
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.lifecycle import require_legal
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import Body
from evalledger_schemas.grading import Funds, GradingSettings
from evalledger_schemas.passes import (
    AllowanceSet,
    CaptureSet,
    ConfigRecorded,
    CostAdjusted,
    EvaluatorVersion,
    IdentitySet,
    PaidCallFinished,
    PaidCallStarted,
    RulesSet,
)
from evalledger_schemas.retention import RetentionSet

SETTINGS = "control/grading"
FUNDS = "control/funds"
EVALUATORS = "control/evaluator/"
ERASED = "control/erased/"
EXPIRY = "control/expiry"
READS = "control/reads/"

# Each reason for which a call has no permit, with its remedy.
REMEDIES = {
    "not_registered": "register {resource} in the ledger's config.yaml, and restart its server",
    "tool_not_usable": "config.yaml must classify {resource} as `data` or `decision`",
    "tool_not_allowed": "an administrator allows it with `evalledger tools allow {resource}`",
    "not_in_identity": "the team's execution identity lacks {resource}; import the evaluator again",
    "tool_denied": "a rule of the team denies {resource}; `evalledger tools rules` shows them",
    "schema_drift": "{resource} has another schema than the evaluator pins; run `evalledger tools discover`, pin the "
    "new hash in config.yaml and in the evaluator, and import that as a new version",
    "capture_not_full": "a validator needs full capture; an administrator runs `evalledger config capture full`",
    "funds_exhausted": "the call would pass the team's spending limit; `evalledger funds set` raises it",
    "unpriced_call": "{resource} has no price and the team has a spending limit; price it in config.yaml, or use "
    "`evalledger funds set --allow-unpriced`",
}


def evaluator_stream(evaluator_id: str, version: int) -> str:
    return f"{EVALUATORS}{evaluator_id}/{version:06}"


def remedy(code: str, evaluator: EvaluatorVersion) -> str:
    """Returns advice on mending a refusal of this evaluator's call."""
    return REMEDIES[code].format(resource=evaluator.resource)


def why_unusable(settings: GradingSettings, resource: str) -> str | None:
    """Checks that a tool or model is registered and allowed. What a server says of its own tool is ignored."""
    if (tool := settings.tools.get(resource)) is None:
        return None if resource in settings.models else "not_registered"
    if tool.classification not in ("data", "decision"):
        return "tool_not_usable"
    return None if resource in (settings.allowance or ()) else "tool_not_allowed"


def why_unauthorised(settings: GradingSettings, resource: str) -> str | None:
    """Checks that a resource is usable, is in the team's execution identity, and is not denied."""
    refusal = why_unusable(settings, resource) or (None if resource in settings.identity else "not_in_identity")
    return refusal or ("tool_denied" if resource in settings.denied else None)


def why_drifted(settings: GradingSettings, evaluator: EvaluatorVersion) -> str | None:
    """Checks that the registered tool has the schema that the evaluator pins."""
    tool = settings.tools.get(evaluator.resource or "")
    return "schema_drift" if tool and tool.schema_hash != evaluator.schema_hash else None


def why_uncaptured(settings: GradingSettings, evaluator: EvaluatorVersion) -> str | None:
    """Checks that calls are captured in full, if the evaluator is a tool validator."""
    return "capture_not_full" if evaluator.kind == "tool_validator" and settings.execution_capture != "full" else None


def why_unfunded(funds: Funds, reserved: str | None) -> str | None:
    """Checks that the funds cover a call. A free call needs none, and one with no price needs some to be left."""
    if funds.limit_usd is None or (reserved is not None and not Decimal(reserved)):
        return None
    if reserved is None and not funds.allow_unpriced:
        return "unpriced_call"
    after, limit = Decimal(add_usd(funds.spent_usd, reserved)), Decimal(funds.limit_usd)
    return "funds_exhausted" if after > limit or (reserved is None and after == limit) else None


def check_permit(
    settings: GradingSettings, head: int, funds: Funds, evaluator: EvaluatorVersion, call: PaidCallStarted
) -> None:
    """Raises unless the team's settings and funds permit this call.

    `head` is the length of the settings' stream. A host that read older settings may have missed a rule or a fee.
    """
    refusal = why_unauthorised(settings, call.resource) or why_drifted(settings, evaluator)
    refusal = refusal or why_uncaptured(settings, evaluator)
    if not refusal:
        if call.settings != head:
            raise RefusedError("settings_changed", "the team's settings have changed since the host read them")
        tool = settings.tools.get(call.resource)
        require_legal(tool is None or tool.fee_usd == call.reserved_usd, "the call does not reserve the tool's fee")
        refusal = why_unfunded(funds, call.reserved_usd)
    if refusal:
        raise RefusedError(refusal, remedy(refusal, evaluator))


def funds_after(funds: Funds, body: Body) -> Funds:
    """Returns the team's funds after a call's event. A call whose cost stays unknown keeps what it reserved."""
    match body:
        case PaidCallStarted(reserved_usd=str(added)):
            removed = None
        case (
            PaidCallFinished(cost_usd=str(added), reserved_usd=removed) | CostAdjusted(cost_usd=added, held_usd=removed)
        ):
            pass
        case _:
            return funds
    return funds.model_copy(update={"spent_usd": add_usd(funds.spent_usd, added, removed)})


def settings_after(settings: GradingSettings, event: Event) -> GradingSettings:
    """Returns the team's settings after an event, or refuses the event."""
    changes: dict[str, Any]
    match body := event.body:
        case ConfigRecorded():
            changes = {"tools": body.tools, "models": body.models, "default_capture": body.capture}
        case AllowanceSet():
            changes = {"allowance": body.tools}
        case IdentitySet():
            changes = {"identity": body.resources}
        case RulesSet():
            changes = {"denied": body.denied, "rules": body.rules}
        case RetentionSet():
            changes = {"retention": body.retention}
        case CaptureSet():
            changes = {"capture": settings.capture | {body.scope: body.capture}}
        case _:
            raise RefusedError("illegal_transition", f"{body.TYPE} is out of place in {SETTINGS}")
    return settings.model_copy(update=changes)
