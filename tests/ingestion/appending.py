"""What the tests of single appends share."""

from evalledger_schemas.errors import RefusedError
from tests.support.streams import Stream, rows

OPENING = 5


def opened(ledger, count=3):
    """Returns a stream whose first `OPENING` lines are in the log. Each of the next has one row."""
    stream = Stream().measured(rows(*"P" * count), chunk=1).upload(ledger)
    ledger.append(stream.lines[:OPENING])
    return stream


def outcome_of(append, lines):
    """Returns the positions that the lines were given, or the code and line of their refusal."""
    try:
        return [receipt.position for receipt in append(lines)]
    except RefusedError as error:
        return error.code, error.line
