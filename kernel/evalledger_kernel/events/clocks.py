"""Compares the time that a host gave a new event with the ledger's clock.

Only admission does this. Verifying and auditing read no clock, so whatever a log already has stays valid.
"""

from evalledger_kernel.events.envelope import Event
from evalledger_schemas.base import time_after
from evalledger_schemas.control import ControlBody
from evalledger_schemas.errors import RefusedError

# How long an event may take to reach the ledger, with any difference between the two clocks.
GRACE_SECONDS = 600

# Signed times may lack a fraction of a second, so only this much of them sorts as text.
_WHOLE_SECONDS = len("2000-01-01T00:00:00")


def check_not_postdated(event: Event, now: str) -> None:
    """Refuses a host's new event that is dated ahead of `now`. Retention, search and daily totals go by such dates."""
    if isinstance(event.body, ControlBody):
        return
    dated = event.header.time[:_WHOLE_SECONDS]
    if dated > time_after(now, GRACE_SECONDS)[:_WHOLE_SECONDS]:
        raise RefusedError(
            "clock_ahead",
            f"{event.header.type} is dated {dated}Z, but the ledger's clock says {now[:_WHOLE_SECONDS]}Z; "
            "correct the clock of the host that signed it, or the ledger's, and record the results again",
        )
