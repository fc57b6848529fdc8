"""Deletes content that no event names, once its owner has been left alone for a day.

Whoever stores an owner's content, or looks for it in order to name it, first restarts the owner's grace period. A sweep
reads the log, and then deletes only if that has not happened meanwhile. So either the writer is in time and nothing is
deleted, or it finds the content gone before any event can name it.

This is no erasure: nothing is signed or journalled, and the same bytes can be stored again. After a restore, what is
still unnamed is swept again. Spans and telemetry scores are never swept, since they are kept without any event.
"""

from contextlib import nullcontext
from functools import cached_property

from evalledger_ingestion.content import loose_files, shared_texts
from evalledger_ingestion.control import references, runs, suites
from evalledger_ingestion.control.writer import ControlWriter
from evalledger_ingestion.store.database import Sql
from evalledger_kernel.content import (
    SUITE_FILES,
    TELEMETRY,
    definition_owner,
    evidence_owner,
    proposal_owner,
    run_owner,
    texts_owner,
)

GRACE_SECONDS = 86_400

_IS_DUE = "touched_at < now() - make_interval(secs => %s)"


class _Sweep:
    """One sweep of a team's content."""

    def __init__(self, writer: ControlWriter) -> None:
        self._writer = writer
        self._team = writer.team
        self._database = writer.database

    @cached_property
    def _proposed(self) -> set[str]:
        return references.ever_proposed(self._writer)

    def _postpone(self, owner: str) -> None:
        statement = "UPDATE evalledger.unswept SET touched_at = now() WHERE team = %s AND owner = %s"
        self._database.execute(statement, [self._team, owner])

    def _claim(self, sql: Sql, owner: str) -> bool:
        """Takes the owner off the list if it is still due. Its writers then wait for this transaction."""
        query = f"DELETE FROM evalledger.unswept WHERE team = %s AND owner = %s AND {_IS_DUE}"  # noqa: S608
        return bool(sql.execute(query, [self._team, owner, GRACE_SECONDS]).rowcount)

    def _readable(self, owner: str) -> set[str]:
        query = "SELECT digest FROM evalledger.content WHERE team = %s AND owner = %s AND wrapped_key IS NOT NULL"
        return set(self._database.column(query, [self._team, owner]))

    def _delete(self, owner: str, unnamed: set[str]) -> None:
        with self._database.transaction() as sql:
            if not self._claim(sql, owner) or not unnamed:
                return
            if run := shared_texts.run_of(owner):
                shared_texts.lock(sql, self._team, run)
            loose_files.delete_objects(sql, self._team, owner, sorted(unnamed), erased=False)
            if run:
                shared_texts.destroy_unused(sql, self._team, run)

    def _sweep_texts(self, owner: str, run: str) -> None:
        """Destroys the shared texts that an upload stored before its process was killed."""
        with self._database.transaction() as sql:
            if self._claim(sql, owner):
                shared_texts.destroy_unused(sql, self._team, run)

    def _sweep_run(self, owner: str, run: str) -> None:
        """Deletes a closed or unknown run's objects that no event names. An open run is left for later."""
        state = runs.state_of(self._writer, run)
        if state and (not state.closed or state.open_work):
            self._postpone(owner)
            return
        unnamed = self._readable(owner)
        if state and unnamed and owner == run_owner(run):
            unnamed.difference_update(references.content_of_run(self._writer, run, state))
        elif state and unnamed:
            unnamed.difference_update(references.evidence_of_run(self._writer, run))
        self._delete(owner, unnamed)

    def _sweep_definition(self, owner: str, name: str) -> None:
        """Deletes a version or a policy that nothing names, and then the files that no version lists."""
        is_named = owner != SUITE_FILES and (references.is_in_a_stream(self._writer, name) or name in self._proposed)
        with nullcontext() if is_named else suites.lock(self._writer):
            if not is_named:
                suites.list_earlier_uploads(self._writer)
            with self._database.transaction() as sql:
                if not self._claim(sql, owner) or is_named:
                    return
                loose_files.delete_objects(sql, self._team, owner, [name], erased=False)
                sql.execute("DELETE FROM evalledger.suites WHERE team = %s AND workflow = %s", [self._team, name])
                files = sorted(suites.unlisted_files(sql, self._team))
                loose_files.delete_objects(sql, self._team, SUITE_FILES, files, erased=False)

    def sweep_owner(self, owner: str) -> None:
        """Deletes the owner's unnamed content, if its kind of content is ever swept."""
        name = owner.partition("/")[2]
        try:
            if owner in (run_owner(name), evidence_owner(name)) and name != TELEMETRY:
                self._sweep_run(owner, name)
            elif owner == texts_owner(name):
                self._sweep_texts(owner, name)
            elif owner == proposal_owner(name):
                self._delete(owner, self._readable(owner) - references.reasons_of(self._writer, name))
            elif owner == SUITE_FILES or owner.startswith(definition_owner("sha256:")):
                self._sweep_definition(owner, name)
            else:
                with self._database.autocommit() as sql:
                    self._claim(sql, owner)
        except Exception:
            self._postpone(owner)  # One damaged run must not be first in line for ever.
            raise


def sweep(writer: ControlWriter, most_owners: int) -> None:
    """Sweeps up to that many of the team's owners that are due, and removes the files that no object has."""
    database = writer.database
    binding = writer.content.binding
    team = writer.team
    query = f"SELECT owner FROM evalledger.unswept WHERE team = %s AND {_IS_DUE} ORDER BY touched_at LIMIT %s"  # noqa: S608
    owners = database.column(query, [team, GRACE_SECONDS, most_owners])
    if owners and binding.has_key_and_store(team):
        sweeper = _Sweep(writer)
        for owner in owners:
            sweeper.sweep_owner(owner)
        writer.content.remove_destroyed_files()
    files = loose_files.discard_stale(database, team, GRACE_SECONDS)
    if files and binding.has_key_and_store(team):
        for file in files:
            loose_files.remove(database, binding.blobs, team, file)
