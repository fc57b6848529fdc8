"""Works out which of a policy's quarantined cases a decision leaves out, and for how long that decision holds."""

from evalledger_kernel.events.clocks import GRACE_SECONDS
from evalledger_kernel.gate.reasons import case_name
from evalledger_kernel.rows import key_of_reference
from evalledger_schemas.base import time_after
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.policy import Policy
from evalledger_schemas.quarantine import AppliedQuarantine, QuarantineNote
from evalledger_schemas.views import GateView


def is_past(last_day: str, time: str) -> bool:
    """Says whether a day has ended at this time, in UTC."""
    return time[: len(last_day)] > last_day


def quarantine_at(policy: Policy, time: str | None) -> AppliedQuarantine | None:
    """Returns how the policy's quarantine stands at this time. Without a time, no case is left out."""
    if not (policy.quarantine and time):
        return None
    last_days = {place: one.expires for place, one in enumerate(policy.quarantine) if not is_past(one.expires, time)}
    return AppliedQuarantine(
        at=time,
        cases=list(last_days),
        expired=[place for place in range(len(policy.quarantine)) if place not in last_days],
        last_day=min(last_days.values(), default=None),
    )


def has_expired(applied: AppliedQuarantine | None, time: str) -> bool:
    """Says whether a decision left out a case whose quarantine has expired at this time."""
    return bool(applied and applied.last_day and is_past(applied.last_day, time))


def check_not_backdated(applied: AppliedQuarantine | None, now: str) -> None:
    """Refuses a decision that is being made now, if it leaves out a case whose quarantine has expired."""
    if applied and has_expired(applied, time_after(now, -GRACE_SECONDS)):
        message = f"the decision is dated {applied.at}, and uses a quarantine that ended on {applied.last_day}"
        raise RefusedError("decision_backdated", f"{message}; check this host's clock")


def quarantined_keys(applied: AppliedQuarantine | None, policy: Policy) -> dict[str, int]:
    """Returns the key of each case that is left out, with its place in the policy's list."""
    return {key_of_reference(policy.quarantine[place].case): place for place in (applied.cases if applied else ())}


def held_keys(gate: GateView, policy: Policy | None) -> set[str]:
    """Returns the keys of the cases that a verdict left out, or none if its policy cannot be read."""
    return set(quarantined_keys(gate.quarantine, policy)) if policy else set()


def quarantined_cases(gate: GateView, policy: Policy | None) -> list[QuarantineNote]:
    """Returns the cases that a verdict left out, and then those whose quarantine had expired."""
    if gate.quarantine is None:
        return []
    notes = []
    for place in [*gate.quarantine.cases, *gate.quarantine.expired]:
        is_expired = place in gate.quarantine.expired
        if policy:
            entry = policy.quarantine[place]
            name = case_name(entry.case)
            notes.append(QuarantineNote(case=name, reason=entry.reason, expires=entry.expires, expired=is_expired))
        else:
            notes.append(QuarantineNote(case=f"case number {place + 1}", reason=None, expires=None, expired=is_expired))
    return notes
