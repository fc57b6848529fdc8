"""Remembers the idempotency keys of labels. A label has no id of its own, so the log cannot say which key made it."""

from evalledger_ingestion.control.writer import ControlWriter
from evalledger_schemas.errors import idempotency_mismatch


def first_sent_at(writer: ControlWriter, request: str, fingerprint: str) -> int:
    """Notes a request, and returns the size that the log had when it was first noted.

    Raises if the request was first noted with another fingerprint.
    """
    writer.database.execute(
        "INSERT INTO evalledger.label_requests VALUES (%s, %s, %s, %s) ON CONFLICT DO NOTHING",
        [writer.team, request, fingerprint, writer.size()],
    )
    (first,) = writer.database.rows(
        "SELECT fingerprint, log_size FROM evalledger.label_requests WHERE team = %s AND id = %s",
        [writer.team, request],
    )
    if first["fingerprint"] != fingerprint:
        raise idempotency_mismatch()
    return int(first["log_size"])
