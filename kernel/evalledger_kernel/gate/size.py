"""Cuts a verdict down so that its decision fits in one event, beside the heads of the streams that it read."""

from evalledger_kernel.canonical import canonical
from evalledger_schemas.base import Document
from evalledger_schemas.policy import Policy
from evalledger_schemas.views import GateView

_MAX_BYTES = 28_000


def _size(part: Document) -> int:
    return len(canonical(part.model_dump())) + 1


def fitted(gate: GateView, policy: Policy) -> GateView:
    """Returns the verdict with the first reason of each code, and with as many other reasons and figures as fit.

    Only slices, a quarantine and `agreement` can make a decision too large. Under any other policy it is left whole.
    """
    may_overflow = policy.is_sliced or policy.quarantine or any(rule.agreement for rule in policy.rules)
    if not may_overflow or _size(gate) <= _MAX_BYTES:
        return gate
    first_of_code: dict[str, int] = {}
    for place, reason in enumerate(gate.reasons):
        first_of_code.setdefault(reason.code, place)
    room = _MAX_BYTES - sum(_size(gate.reasons[place]) for place in first_of_code.values())
    reasons = []
    for place, reason in enumerate(gate.reasons):
        if first_of_code[reason.code] == place or (room := room - _size(reason)) >= 0:
            reasons.append(reason)
    figures = [figure for figure in gate.figures or () if (room := room - _size(figure)) >= 0]
    return gate.model_copy(update={"reasons": reasons, "figures": figures or None})
