"""Copies erasures from the log to the journal of erasures, after they commit and before they are acknowledged."""

import re
from collections.abc import Iterable

from evalledger_ingestion.content import destruction
from evalledger_ingestion.content.journal import ErasureJournal, JournalEntry
from evalledger_ingestion.control.writer import ControlWriter
from evalledger_ingestion.store import log
from evalledger_kernel.events.envelope import Event, read_admitted
from evalledger_kernel.events.grading_settings import ERASED, EXPIRY
from evalledger_kernel.events.lifecycle import run_control_stream, run_stream
from evalledger_schemas.control import RunErased
from evalledger_schemas.retention import ContentErased, EvidenceExpired, FilesErased

EXPIRED = "expired."
_WHOLE_RUN = ".run"


def name_of_run(run: str) -> str:
    """Returns the journal's name for the erasure of a whole run."""
    return run + _WHOLE_RUN


def name_of_key(key: str) -> str:
    """Returns the journal's name for the erasure of a lineage key.

    An answer's name starts with its run's id, as the whole run's does.
    """
    return key.replace("/", ".")


def name_of_expiry(event: Event) -> str:
    """Returns the journal's name for an expiry. These sort by time, and the last covers all the others."""
    assert isinstance(event.body, EvidenceExpired)
    return EXPIRED + re.sub(r"\D", "", event.body.before).ljust(20, "0")


def journal_of(writer: ControlWriter) -> ErasureJournal:
    origin = writer.history().keys.origin
    assert origin
    return writer.content.journal(writer.team, origin)


def names_in_log(writer: ControlWriter, run: str = "") -> set[str]:
    """Returns the journal's names for the log's erasures, or for those of one run. Expiries are not among them."""
    names = {name_of_key(run + rest) for rest in writer.names_under(ERASED + run)}
    if not run:
        query = """
            SELECT right(stream, 32) FROM evalledger.streams
            WHERE team = %s AND starts_with(stream, 'run/') AND strpos(state, '"erased":true') > 0
        """
        return names | set(map(name_of_run, writer.database.column(query, [writer.team])))
    state = writer.history([run_stream(run)]).runs.get(run)
    return names | {name_of_run(run)} if state and state.erased else names


def copy(writer: ControlWriter, names: Iterable[str]) -> None:
    """Copies the named erasures from the log to the journal."""
    journal = journal_of(writer)
    for name in names:
        if name.endswith(_WHOLE_RUN):
            run = name.removesuffix(_WHOLE_RUN)
            stream = run_control_stream(run)
            with writer.database.autocommit() as sql:
                traces = destruction.traces_of_run(sql, writer.team, run)
        else:
            stream = ERASED + name.replace(".", "/")
            traces = []
        events = map(read_admitted, log.stream_lines(writer.database, writer.team, stream))
        erasures = (event for event in events if isinstance(event.body, RunErased | ContentErased | FilesErased))
        if lines := [event.line.decode() for event in erasures]:
            journal.write(name, JournalEntry(lines=lines, traces=traces))


def copy_missing(writer: ControlWriter, start: str) -> None:
    """Copies the erasures whose keys begin with `start`, and that the journal lacks."""
    if names := names_in_log(writer, start):
        copy(writer, sorted(names - journal_of(writer).names(name_of_key(start))))


def last_expiry(writer: ControlWriter) -> Event | None:
    """Returns the log's latest expiry event, if it has one."""
    if (head := writer.history([EXPIRY]).heads.get(EXPIRY)) is None:
        return None
    with writer.database.autocommit() as sql:
        return read_admitted(log.entry_at(sql, writer.team, EXPIRY, head.seq).line)


def copy_expiry(writer: ControlWriter) -> None:
    """Copies the log's latest expiry to the journal, and removes the earlier ones that it covers."""
    if event := last_expiry(writer):
        journal = journal_of(writer)
        name = name_of_expiry(event)
        journal.write(name, JournalEntry(lines=[event.line.decode()], traces=[]))
        for covered in journal.names(EXPIRED):
            if covered < name:
                journal.remove(covered)
