"""Retains, erases and expires the files of uploaded suites.

A team has one copy of each file, which stays while any kept workflow version lists it. Erasing a version destroys the
files that no other lists, and they can be uploaded again. Erasing a file destroys it for every version, and for good.
"""

import secrets
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, suppress

from evalledger_ingestion.content import destruction, loose_files
from evalledger_ingestion.control import journal_entries, references
from evalledger_ingestion.control.writer import ControlWriter
from evalledger_ingestion.store.database import Sql
from evalledger_kernel.content import SUITE_FILES, definition_owner, file_key, suite_key
from evalledger_kernel.events.grading_settings import ERASED
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.errors import BadInputError, RefusedError, run_open
from evalledger_schemas.retention import ErasedFiles, FilesErased

_DIGESTS_AN_EVENT = 500


def lock(writer: ControlWriter) -> AbstractContextManager[None]:
    """Returns the lock under which a version starts or stops being kept, so no file is erased as it is reused."""
    return writer.database.polled_lock(f"{writer.team}/suites")


def digests_of(workflow: PinnedWorkflow) -> list[str]:
    """Returns the distinct digests of the version's files, in order."""
    return sorted({file.digest for file in workflow.files})


def retain(writer: ControlWriter, workflow: PinnedWorkflow) -> None:
    """Keeps the version's files, and restarts their retention period. The caller holds the team's lock on suites."""
    if digests := digests_of(workflow):
        statement = """
            INSERT INTO evalledger.suites VALUES (%s, %s, %b::text[], %s)
            ON CONFLICT (team, workflow) DO UPDATE SET used_at = excluded.used_at
        """
        writer.database.execute(statement, [writer.team, workflow.digest, digests, writer.clock()])


def readable_files(writer: ControlWriter, digests: Sequence[str]) -> dict[str, bool]:
    """Says, of each of these files that was uploaded, whether it can still be read."""
    query = """
        SELECT digest, wrapped_key IS NOT NULL AS readable FROM evalledger.content
        WHERE team = %s AND owner = %s AND digest = ANY(%b::text[])
    """
    rows = writer.database.rows(query, [writer.team, SUITE_FILES, list(digests)])
    return {row["digest"]: row["readable"] for row in rows}


def _blocked_files(writer: ControlWriter, digests: Collection[str]) -> list[str]:
    """Returns those of the files that were erased for good."""
    heads = writer.history(ERASED + file_key(digest) for digest in digests).heads
    return [digest for digest in digests if ERASED + file_key(digest) in heads]


def _paths(workflow: PinnedWorkflow, digests: Collection[str]) -> str:
    """Names, for a message, the version's first file with one of these digests, and counts the others."""
    wanted = set(digests)
    first, *others = sorted(file.path for file in workflow.files if file.digest in wanted)
    return f"`{first[:200]}`" + (f" and {len(others):,} more" if others else "")


def _destroy_files(writer: ControlWriter, digests: Sequence[str]) -> None:
    with writer.database.transaction() as sql:
        destruction.destroy_suite_files(sql, writer.team, digests)
    writer.content.remove_destroyed_files()


def refuse_blocked_files(writer: ControlWriter, workflow: PinnedWorkflow, digests: Collection[str]) -> None:
    """Raises if any of these was erased for good. It destroys a copy that an upload stored during the erasure."""
    if blocked := _blocked_files(writer, digests):
        _destroy_files(writer, blocked)
        raise BadInputError(
            "content_erased",
            f"the suite has {_paths(workflow, blocked)}, erased from this ledger for good; "
            "the same bytes are never stored again, so change that or leave it out",
        )


def require_files(writer: ControlWriter, workflow: PinnedWorkflow) -> None:
    """Raises unless a worker can be given every file of the version."""
    digests = digests_of(workflow)
    found = readable_files(writer, digests)
    missing = [digest for digest in digests if not found.get(digest)]
    if not missing:
        return
    refuse_blocked_files(writer, workflow, missing)
    if erased := [digest for digest in missing if digest in found]:
        raise BadInputError(
            "content_erased",
            f"the suite's files were erased, or have expired ({_paths(workflow, erased)}); "
            "`evalledger run --managed` in its folder sends them again",
        )
    raise BadInputError(
        "suite_incomplete",
        f"{len(missing):,} of the suite's files have not been uploaded; `evalledger run --managed` sends them",
    )


def allow_reupload(writer: ControlWriter, digests: Sequence[str]) -> None:
    """Forgets that these files were destroyed, so that the store takes them."""
    with writer.database.transaction() as sql:
        loose_files.delete_objects(sql, writer.team, SUITE_FILES, digests, erased=True)


def list_earlier_uploads(writer: ControlWriter) -> None:
    """Lists the files of the definitions that an earlier release stored, which did not record which were uploaded.

    A version counts as uploaded if all of its files are here, or if a proposal names it.
    """
    database = writer.database
    team = writer.team
    names = database.column("SELECT workflow FROM evalledger.suites WHERE team = %s AND files IS NULL", [team])
    proposed = references.ever_proposed(writer) if names else set()
    for name in names:
        document = writer.content.read(team, definition_owner(name), name)
        digests = []
        with suppress(RefusedError):  # It is a policy.
            digests = digests_of(PinnedWorkflow.read(document))
        if digests and (name in proposed or len(readable_files(writer, digests)) == len(digests)):
            statement = "UPDATE evalledger.suites SET files = %b::text[] WHERE team = %s AND workflow = %s"
            database.execute(statement, [digests, team, name])
        else:
            database.execute("DELETE FROM evalledger.suites WHERE team = %s AND workflow = %s", [team, name])


def unlisted_files(sql: Sql, team: str, without: str = "") -> set[str]:
    """Returns the readable files that no kept version lists, apart from the version `without`."""
    sql.execute(
        """
        SELECT digest FROM evalledger.content WHERE team = %(team)s AND owner = %(owner)s AND wrapped_key IS NOT NULL
        EXCEPT SELECT unnest(files) FROM evalledger.suites WHERE team = %(team)s AND workflow <> %(without)s
        """,
        {"team": team, "owner": SUITE_FILES, "without": without},
    )
    return {row["digest"] for row in sql}


def _is_kept(writer: ControlWriter, workflow: str) -> bool:
    query = "SELECT FROM evalledger.suites WHERE team = %s AND workflow = %s"
    return bool(writer.database.execute(query, [writer.team, workflow]))


def _record(writer: ControlWriter, key: str, workflow: str | None, digests: list[str], kept: list[str]) -> ErasedFiles:
    """Records an erasure of files. Admission destroys their keys in the events' own transaction."""
    parts = [digests[at : at + _DIGESTS_AN_EVENT] for at in range(0, len(digests), _DIGESTS_AN_EVENT)] or [[]]
    bodies = [FilesErased(workflow=workflow, digests=part, by=writer.by) for part in parts]
    writer.content.binding.require(writer.team)
    written = writer.start_stream(ERASED + key, bodies)
    journal_entries.copy(writer, [journal_entries.name_of_key(key)])
    return ErasedFiles(erased=digests, kept=kept, position=written.position, repeated=not written.changed)


def _erase_version(writer: ControlWriter, name: str) -> ErasedFiles:
    digests = digests_of(PinnedWorkflow.read(writer.content.read(writer.team, definition_owner(name), name)))
    present = {digest for digest, is_readable in readable_files(writer, digests).items() if is_readable}
    with writer.database.autocommit() as sql:
        own = present & unlisted_files(sql, writer.team, name)
    if not (own or _is_kept(writer, name)):
        return ErasedFiles(erased=[], kept=sorted(present), position=writer.size(), repeated=True)
    return _record(writer, suite_key(secrets.token_hex(16)), name, sorted(own), sorted(present - own))


def erase_version(writer: ControlWriter, workflow: str) -> ErasedFiles:
    """Destroys the version's files, but for those that another kept version lists."""
    with lock(writer):
        list_earlier_uploads(writer)
        if run := references.open_managed_runs(writer).get(workflow):
            raise run_open(run)
        erased = _erase_version(writer, workflow)
    if erased.repeated:  # The first request may have failed between the log and the journal.
        journal_entries.copy_missing(writer, suite_key(""))
    writer.content.remove_destroyed_files()
    return erased


def erase_if_unused(writer: ControlWriter, workflow: str) -> None:
    """Erases the version unless a gate, a proposal, or a managed run that is not erased still has it."""
    if not _is_kept(writer, workflow):
        journal_entries.copy_missing(writer, suite_key(""))
        return
    with lock(writer):
        list_earlier_uploads(writer)
        is_used = workflow in references.governed_workflows(writer)
        if not (is_used or references.has_unerased_managed_run(writer, workflow)):
            _erase_version(writer, workflow)
    writer.content.remove_destroyed_files()


def erase_file(writer: ControlWriter, digest: str) -> ErasedFiles:
    """Destroys one file, whatever needs it, and bars its bytes from being uploaded again."""
    if not (readable_files(writer, [digest]) or _blocked_files(writer, [digest])):
        raise BadInputError("file_not_found", f"no suite's file with the digest {digest} has been uploaded")
    erased = _record(writer, file_key(digest), None, [digest], [])
    # Again, for an upload that committed while the event's transaction was open, and did not yet see the event.
    _destroy_files(writer, [digest])
    return erased


def _expired_versions(writer: ControlWriter, before: str) -> list[str]:
    """Returns the versions last used before then that no open run, gate or pending proposal has."""
    query = "SELECT workflow FROM evalledger.suites WHERE team = %s AND used_at < %s"
    old = set(writer.database.column(query, [writer.team, before]))
    if not old:
        return []
    return sorted(old.difference(references.governed_workflows(writer), references.open_managed_runs(writer)))


def expire(writer: ControlWriter, before: str) -> None:
    """Erases the versions last used before then, but for those of open runs, gates and pending proposals."""
    for name in _expired_versions(writer, before):
        with lock(writer):  # One at a time, so that requests for runs get their turns.
            list_earlier_uploads(writer)
            if name in _expired_versions(writer, before):
                _erase_version(writer, name)
        writer.content.remove_destroyed_files()
