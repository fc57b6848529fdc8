"""Reads a busy server's response, to find whether waiting can help and how long the server asks for."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from evalledger_host.connectors.exchange import NotRunError

# OpenAI's and Anthropic's codes for an account with no money left, and the names of Google's daily quotas.
_EXHAUSTED = re.compile(
    rb"insufficient_quota|credit_balance_exhausted|_(spend|usage)_limit_(exceeded|reached)|quotaId\W+\w+PerDay"
)


def _date(text: str) -> datetime:
    found = parsedate_to_datetime(text)
    return found if found.tzinfo else found.replace(tzinfo=UTC)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Returns the seconds that a response asks its client to wait, if it says."""
    for name, per_second in (("retry-after-ms", 1_000), ("retry-after", 1)):
        with suppress(ValueError):
            seconds = float(headers.get(name, "")) / per_second
            if 0 <= seconds < math.inf:
                return seconds
    try:
        until = _date(headers.get("retry-after", ""))
    except (ValueError, OverflowError):
        return None
    now = datetime.now(UTC)
    with suppress(ValueError, OverflowError):  # The date is by the server's clock, which may differ from ours.
        now = _date(headers.get("date", ""))
    return max((until - now).total_seconds(), 0)


def busy_error(status: int, headers: Mapping[str, str], body: bytes) -> NotRunError:
    """Returns the error for a 429, a 503 or a 529.

    It quotes nothing from the response, so it can be reported for other rows' calls too.
    """
    message = f"the server answered {status}"
    if _EXHAUSTED.search(body):
        return NotRunError("quota_exhausted", f"{message}: the account's quota or credit is used up")
    if headers.get("x-should-retry") == "false":
        return NotRunError("retry_refused", f"{message}, and said not to try again")
    seconds = retry_after(headers)
    if seconds:
        message += f", and asked for a wait of {seconds:g} s"
    return NotRunError("rate_limited" if status == 429 else "overloaded", message, seconds)
