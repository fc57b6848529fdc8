"""Finds what a row of saved answers says went wrong. Every column is looked at, so an empty one hides no other."""

import json
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from evalledger_host.results.common.table import normalised_name

_PREFIX = (
    "(api|llm|model|agent|provider|http|request|call|run|runtime|exec|execution|generation|inference|response|task"
    "|server|client|network|connection|system|internal|timeout|ratelimit|output|answer|completion|pipeline|job"
    "|openai|anthropic|azure|gemini|bedrock)?"
)
_COLUMN_KINDS: dict[str, re.Pattern[str]] = {
    "error": re.compile(
        f"(has|had|is|last|n|num)?{_PREFIX}(errors?|errored|err|exceptions?|exc|failures?|traceback|stacktrace)"
        "(messages?|msg|text|str|string|details?|description|info|reason|type|class|name|kind|code|flag|occurred"
        "|count|status|log|trace|traceback|stack|stacktrace)?"
    ),
    "status": re.compile(f"{_PREFIX}(status|statuscode|finishreason|stopreason)|httpcode|responsecode"),
    # These may as well hold a grade or any text, so only a whole word counts.
    "outcome": re.compile(f"{_PREFIX}(outcome|result|state)"),
    "flag": re.compile("(is|has|was)?(timeout|timedout|crashed|aborted|skipped|cancell?ed)"),
}
# What programs, spreadsheets and data frames write for no error, without its punctuation.
_NO_ERROR = re.compile("|false|no|none|null|nil|nan|nat|na|undefined|0+|ok|success|noerrors?")
_ERROR_OUTCOME = re.compile(
    "err|error|errored|exception|timeout|timedout|crash|crashed|aborted|skip|skipped|cancell?ed"
)
_ERROR_STATUS = re.compile(
    "^err$|error|exception|timeout|timedout|crash|abort|cancell?ed|interrupted|killed|skipped|fail(ed|ure)"
    "|ratelimit|exceeded|unavailable|overloaded|incomplete|^(pending|queued|running|inprogress)$"
)
_HTTP_FAULT = re.compile(r"(HTTP )?[45]\d\d\b", re.IGNORECASE)
# For each name of a column, the words that say that the row did not succeed.
_FAILURE_HINTS = {
    **dict.fromkeys(("success", "successful", "succeeded", "issuccess", "ok"), re.compile("false|no|0")),
    **dict.fromkeys(("exitcode", "returncode"), re.compile("0*[1-9][0-9]*")),
    "failed": re.compile("true|yes|1"),
    "state": re.compile("fail|failed|failure"),
}
PASSED = ("pass", "passed", "correct")
VERDICTS = (*PASSED, "fail", "failed", "incorrect")


@lru_cache(maxsize=1024)
def _column_kind(column: str) -> str | None:
    return next((kind for kind, names in _COLUMN_KINDS.items() if names.fullmatch(normalised_name(column))), None)


def tells_of_errors(column: str) -> bool:
    """Says whether a column's name is that of an error, a status or another sign that a row did not succeed."""
    return _column_kind(column) is not None or normalised_name(column) in _FAILURE_HINTS


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def cell_word(value: Any) -> str:
    """Returns the start of a cell as one word in lower case, to compare with known words."""
    return normalised_name(_text(value)[:200])


def _is_error_status(column: str, status: Any, holds_verdicts: Callable[[str], bool]) -> bool:
    word = cell_word(status)
    if isinstance(status, dict | list) or _NO_ERROR.fullmatch(word):
        return False
    if word in ("fail", "failed", "failure"):
        # In a column that also says `passed`, it is somebody's grade of the answer. Otherwise there was no answer.
        return not holds_verdicts(column)
    return bool(_ERROR_STATUS.search(word) or _HTTP_FAULT.match(_text(status)))


def error_in(cells: Mapping[str, Any], holds_verdicts: Callable[[str], bool]) -> str | None:
    """Returns all that a row's cells say of an error. `holds_verdicts` tells whether a column grades the answers."""
    found = []
    for column, value in cells.items():
        match _column_kind(column):
            case "error" if not _NO_ERROR.fullmatch(cell_word(value)):
                found.append(_text(value) if normalised_name(column) == "error" else f"{column}: {_text(value)}")
            case "status" if _is_error_status(column, value, holds_verdicts):
                found.append(f"{column}: {_text(value)}")
            case "outcome" if _ERROR_OUTCOME.fullmatch(cell_word(value)):
                found.append(f"{column}: {_text(value)}")
            case "flag" if cell_word(value) in ("true", "yes", "1"):
                found.append(f"{column}: {_text(value)}")
    return "\n".join(found) or None


def failure_hint_in(cells: Mapping[str, Any]) -> str | None:
    """Returns a cell such as `success: false`, which may mean a wrong answer or none at all."""
    for column, value in cells.items():
        if (failure_words := _FAILURE_HINTS.get(normalised_name(column))) and failure_words.fullmatch(cell_word(value)):
            return f"{column}: {_text(value)}"
    return None
