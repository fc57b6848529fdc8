"""A policy's list of quarantined cases, and what a decision records of it."""

from typing import Annotated

from pydantic import BeforeValidator, Field, StringConstraints

from evalledger_schemas.base import Count, Document, Time, days_meant
from evalledger_schemas.typed import Text

# This keeps the largest possible decision inside one event.
MAX_QUARANTINED = 200


def _one_day(value: object) -> str:
    """Returns a typed date as YYYY-MM-DD. It refuses one that can be read as two different days."""
    days = days_meant(str(value))
    if len(days) > 1:
        raise ValueError(f"this date could be {' or '.join(sorted(days))}; write the one that you mean")
    if not days:
        raise ValueError("write a day of the calendar with its year and no time, such as 2027-03-31")
    return days.pop()


Day = Annotated[str, StringConstraints(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$")]


class QuarantinedCase(Document):
    """A case that still runs, but that the rules leave out until its quarantine expires."""

    case: Text = Field(description="Its name or its key.")
    reason: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500, pattern=r"^[^\x00]*$")
    ]
    expires: Annotated[Day, BeforeValidator(_one_day)] = Field(description="The quarantine's last day, in UTC.")


class AppliedQuarantine(Document):
    """How a policy's quarantine stood when a decision was made. Cases go by their places in its list, from 0."""

    at: Time = Field(description="The time of the decision.")
    cases: list[Count] = Field(description="Those that the rules left out.")
    expired: list[Count] = Field(description="Those that counted, because their quarantine had expired.")
    last_day: Day | None = Field(description="The last day on which all of `cases` are still quarantined.")


class QuarantineNote(Document):
    """One entry of a quarantine, for people to read. Without the policy it has only a number for its `case`."""

    case: str
    reason: str | None
    expires: str | None
    expired: bool

    @property
    def words(self) -> str:
        if self.expired:
            ended = f" on {self.expires}" if self.expires else ""
            return f"{self.case} counts again: its quarantine ended{ended}"
        why = f" through {self.expires}: {' '.join(self.reason.split())}" if self.reason else ""
        return f"{self.case} is left out of the rules{why}"
