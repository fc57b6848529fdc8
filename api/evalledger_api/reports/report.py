"""What a report says, in no format yet."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from evalledger_kernel.credentials import mask_credentials
from evalledger_schemas.base import Verdict
from evalledger_schemas.quarantine import QuarantineNote

JunitOutcome = Literal["failure", "error"] | None

# The most cases that a page's table holds, and the most that are named in one list of a report's lead.
MAX_TABLE_CASES = 5_000
MAX_LISTED_CASES = 25

# What XML cannot hold, and what would reorder or break a line.
_UNFIT = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def plain(text: str, limit: int | None = None) -> str:
    """Masks credentials, replaces characters that are unsafe in any format, and cuts the text at `limit`."""
    text = _UNFIT.sub(" ", mask_credentials(text))
    return text if limit is None or len(text) <= limit else f"{text[: limit - 1]}…"


def capitalised(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]


class ReportItem(NamedTuple):
    """One case of a report. `cells` go with the report's `columns`, and may be fewer."""

    name: str
    state: str
    outcome: JunitOutcome
    cells: list[str]
    is_quarantined: bool = False


class NamedCase(NamedTuple):
    """A case in a report's lead. `state` is in our words, while `variant` and `scores` are users' text."""

    name: str
    state: str
    variant: str
    scores: str


class CaseList(NamedTuple):
    """The first cases of a list of `total`, under a sentence that says what they are."""

    sentence: str
    cases: list[NamedCase]
    total: int


@dataclass(frozen=True)
class Lead:
    """What a report for people says before its figures. In each sentence, backticks mark a name or a command.

    `reasons` has each reason for the verdict, with the cases that break its rule. `changes` has those that got worse
    since the baseline, and `others` the rest that did not pass.
    """

    summary: list[str]
    reasons: list[CaseList]
    changes: list[CaseList]
    steps: list[str]
    others: CaseList | None = None


@dataclass(frozen=True)
class Report:
    """A run or a comparison. `items` are the first of its `total` cases, or all of them.

    `parts` has the figures of each variant, slice or score. Its names are users' text, and those of `facts` are not.
    """

    title: str
    verdict: Verdict
    lead: Lead
    facts: dict[str, str]
    parts: list[tuple[str, str]]
    table_name: str
    columns: list[str]
    items: list[ReportItem]
    total: int
    quarantine: list[QuarantineNote] = field(default_factory=list)

    def cells(self, item: ReportItem) -> list[str]:
        """Returns an item's cells, one for each column."""
        return item.cells + [""] * (len(self.columns) - len(item.cells))
