"""Finishes an upgrade of the database with the work that a migration's SQL cannot do."""

from contextlib import suppress

from evalledger_ingestion.admission import streams
from evalledger_ingestion.store import log
from evalledger_ingestion.store.database import Database
from evalledger_schemas.errors import RefusedError, UnavailableError


def finish_upgrade(database: Database) -> None:
    """Makes the streams' states again from the logs, if opening the database migrated it.

    An earlier release kept less in a state, and an audit could not tell what it left out from what was deleted.
    A team whose log is damaged keeps its states, so that the upgrade goes on. Its audit reports the damage.
    """
    if not database.migrated:
        return
    with database.autocommit() as sql:
        teams = log.teams(sql)
    for team in teams:
        try:
            with suppress(RefusedError):
                streams.rebuild(database, team)
        except UnavailableError as error:
            if error.code != "log_damaged":
                raise
