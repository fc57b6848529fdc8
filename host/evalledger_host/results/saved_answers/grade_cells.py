"""Reads the cells in which a row brings its own grades, and tells a column of scores from other columns."""

import re
from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import Any

from evalledger_host.results.common.native import number_text, whole_number
from evalledger_host.results.common.table import normalised_name
from evalledger_host.results.saved_answers.columns import ANSWER_COLUMNS, VARIANT_COLUMNS
from evalledger_host.results.saved_answers.error_columns import tells_of_errors

_VERDICTS = {
    **dict.fromkeys(("true", "t", "yes", "y", "pass", "passed", "1", "1.0", "1.00", "1,0", "1,00"), True),
    **dict.fromkeys(("false", "f", "no", "n", "fail", "failed", "0", "0.0", "0.00", "0,0", "0,00"), False),
}
# What programs, spreadsheets and data frames write where there is no value.
_BLANK = re.compile(r"|[-–—]|[+-]?(nan|inf|infinity)|none|null|nil|na|<na>|#?n/a|undefined", re.IGNORECASE)  # noqa: RUF001
_NUMBER = re.compile(r"([+-]?(?:(?:0|[1-9][0-9]{0,40})(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][+-]?[0-9]{1,3})?)\s?(%?)")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")

_WORD = re.compile(r"[A-Z]?[a-z]+[0-9]*|[A-Z]+[0-9]*(?![a-z])|[^\W_]+")
_MEASURES = "latency|duration|elapsed|time|timestamp|tokens|cost|price|usage"
# These are matched against a column's words, in lower case and joined by spaces.
_NOT_A_SCORE = re.compile(
    f"(.* )?(id|uid|uuid|key|idx|index|row|line|no|nr|num|number|count|n|k|date|year|at|s|ms|secs?|seconds|minutes|usd"
    "|seed|temperature|threshold|weight|trial|epoch|attempts?|retries|repeat|repetition|iteration|run|turns?|steps?"
    f"|calls|version|length|len|size|chars|words|bytes|trace|label)|.*({_MEASURES})"
    f"|({_MEASURES}|n|num|max|top|unnamed|column|expected) .*|"
)
_METRIC = re.compile(r"(.* )?(f1|accuracy|precision|recall|efficiency|(at|pass|recall|precision|ndcg|map|mrr|hit) k)")
_OTHER_FIELDS = {*VARIANT_COLUMNS, *(name for ranks in ANSWER_COLUMNS.values() for rank in ranks for name in rank)}


def is_blank(cell: Any) -> bool:
    """Says whether a cell holds no value."""
    return cell is None or (isinstance(cell, str) and bool(_BLANK.fullmatch(cell.strip())))


def verdict_in(cell: Any) -> bool | None:
    """Returns whether a cell says that its row passed, or None if it says neither."""
    return _VERDICTS.get(str(cell).strip().casefold()) if isinstance(cell, str | int | float) else None


def number_in(cell: Any) -> str | None:
    """Returns the number in a cell as a decimal, or None. A comma is a decimal comma, and `85%` is 0.85."""
    if not isinstance(cell, str):
        return number_text(cell)
    if not (found := _NUMBER.fullmatch(cell.strip().replace("\N{MINUS SIGN}", "-"))):
        return None
    return number_text(float(Decimal(found[1].replace(",", ".")).scaleb(-2 if found[2] else 0)))


def amount_in(cell: Any) -> float | None:
    """Returns a cost, or None if the cell has none or its comma may separate thousands."""
    text = str(cell).removeprefix("$")
    is_doubtful = text.endswith("%") or ("," in text and _MAYBE_THOUSANDS.fullmatch(text))
    number = None if is_doubtful else number_in(text)
    return None if number is None else float(number)


def count_in(cell: Any) -> int | None:
    """Returns tokens or milliseconds. These often run to thousands, so the text `1.200` is as unknown as `1,200`."""
    if isinstance(cell, str) and _MAYBE_THOUSANDS.fullmatch(cell):
        return None
    return whole_number(amount_in(cell))


def _words(column: str) -> str:
    return " ".join(_WORD.findall(column)).casefold()


def is_called_a_score(column: str) -> bool:
    """Says whether a column's name is `score`, or ends with it as `judge_score` does."""
    return normalised_name(column).endswith("score") and not _words(column).startswith(("max ", "min ", "expected "))


@lru_cache(maxsize=1024)
def may_hold_scores(column: str) -> bool:
    """Says whether numbers in a column would be scores. Ids, counts, settings, times, tokens and costs are not."""
    if normalised_name(column) in _OTHER_FIELDS or tells_of_errors(column):
        return False
    words = _words(column)
    return is_called_a_score(column) or bool(_METRIC.fullmatch(words)) or not _NOT_A_SCORE.fullmatch(words)


@dataclass
class ColumnCells:
    """Counts the kinds of cell in one column, and keeps the first of each kind for a message."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def add(self, cell: Any) -> None:
        if is_blank(cell):
            return
        if number_in(cell) is None:
            self.counts["text"] += 1
            return
        self.counts["number"] += 1
        text = str(cell).strip()
        digits = text.rstrip("%").rstrip()
        self.examples.setdefault("percentage" if text.endswith("%") else "plain", text)
        if isinstance(cell, str) and _MAYBE_THOUSANDS.fullmatch(digits):
            self.examples.setdefault("comma or thousands" if "," in text else "point or thousands", text)
        elif "," in text:
            self.examples.setdefault("comma", text)

    @property
    def is_numeric(self) -> bool:
        """Whether at least half of the values are numbers, so that a stray word does not hide a column of scores."""
        return self.counts["number"] >= max(self.counts["text"], 1)

    @property
    def ambiguity(self) -> str | None:
        """Why the numbers could be read in two ways, if they could."""
        seen = self.examples
        if "percentage" in seen and "plain" in seen:
            return f"it has both `{seen['percentage']}` and `{seen['plain']}`; write every value with % or none"
        if doubtful := seen.get("point or thousands" if "comma" in seen else "comma or thousands"):
            return f"`{doubtful}` may be a fraction or thousands; write decimal points, and no thousands separator"
        return None
