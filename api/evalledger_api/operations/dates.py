"""Reads a date or a time as people type it. One with no offset is in UTC, as every time that is shown is."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from evalledger_schemas.errors import BadInputError

_DAY = timedelta(days=1)
_INSTANT = timedelta(microseconds=1)
_DAYS_BACK = {"today": 0, "yesterday": 1}
_AGO = re.compile(r"(\d{1,6}) ?(m|min|minutes?|h|hours?|d|days?|w|weeks?)(?: ago)?", re.IGNORECASE)
_UNITS = {"m": timedelta(minutes=1), "h": timedelta(hours=1), "d": _DAY, "w": timedelta(weeks=1)}
_DAY_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?P<seconds>:\d\d(?P<fraction>\.\d+)?)? ?(Z|[+-][\d:]+)?")


class Period(NamedTuple):
    """The time from `start` up to, but not including, `end`."""

    start: datetime
    end: datetime


def _start_and_length(text: str, now: datetime) -> tuple[datetime, timedelta]:
    if text.lower() in _DAYS_BACK:
        return now.replace(hour=0, minute=0, second=0, microsecond=0) - _DAYS_BACK[text.lower()] * _DAY, _DAY
    if ago := _AGO.fullmatch(text):
        return now - int(ago[1]) * _UNITS[ago[2][0].lower()], _INSTANT
    if time := _TIME.fullmatch(text.upper().replace("UTC", "Z")):
        moment = datetime.fromisoformat(time[0])
        length = _INSTANT if time["fraction"] else timedelta(seconds=1 if time["seconds"] else 60)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC), length
    for day_format in _DAY_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(text, day_format).replace(tzinfo=UTC), _DAY
    raise ValueError(text)


def period_of(text: str, now: datetime) -> Period:
    """Returns the whole day, minute or second that a text names."""
    try:
        start, length = _start_and_length(" ".join(text.replace(",", " ").split()), now)
        return Period(start, start + length)
    except (ValueError, OverflowError):
        raise BadInputError(
            "invalid_request",
            f"{text!r} is not a date that can be read in only one way; "
            "write it as 2026-03-01, `2026-03-01 14:30`, `1 Mar 2026`, yesterday or 7d",
        ) from None


def range_of(since: str | None, until: str | None, now: datetime) -> tuple[datetime | None, datetime | None]:
    """Returns the start of the period that `since` names, and the end of the one that `until` names."""
    start = None if since is None else period_of(since, now).start
    end = None if until is None else period_of(until, now).end
    if start and end and start >= end:
        raise BadInputError("invalid_request", f"`since` ({since}) is after `until` ({until}); swap them")
    return start, end
