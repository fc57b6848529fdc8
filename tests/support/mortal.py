"""Runs the command line in a process that gets SIGKILL just before or just after its nth durable step."""

import multiprocessing
import os
import sys
from contextlib import contextmanager

from evalledger._cli.main import main
from evalledger_host.recording import recorder
from evalledger_ingestion.store.database import Database


def _live(left, arguments, variables):
    os.environ.update(variables)
    recorder._FLUSH_EVENTS, transaction = 3, Database.transaction

    def step():
        nonlocal left
        if (left := left - 1) == 0:
            os.kill(os.getpid(), 9)

    @contextmanager
    def mortal(database):
        with transaction(database) as sql:
            yield sql
            wrote = sql.connection.execute("SELECT pg_current_xact_id_if_assigned() AS id").fetchone()["id"]
            if wrote:
                step()
        if wrote:
            step()

    Database.transaction = mortal
    sys.exit(main(arguments))


def is_killed_at(step, arguments):
    """Forked from a process that has the imports behind it, which take longer than the command."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "evalledger._cli.commands.recording", "evalledger._local.ledger"])
    process = context.Process(target=_live, args=(step, arguments, dict(os.environ)))
    process.start()
    process.join()
    return process.exitcode == -9
