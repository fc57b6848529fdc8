"""Runs the command line in a process that gets SIGKILL just before or just after its nth durable step."""

import multiprocessing
import os
import sys
from contextlib import contextmanager

from evalledger._cli.main import main
from evalledger_api.operations.dispatch import HostSession
from evalledger_api.operations.grading_dispatch import GradingSession
from evalledger_host.recording import recorder
from evalledger_ingestion.admission.groups import Groups
from evalledger_ingestion.store.database import Database

_PRELOADED = [
    "evalledger._cli.commands.recording",
    "evalledger._cli.commands.grading",
    "evalledger._local.ledger",
    "evalledger_host.connectors.mcp",
    "evalledger_host.grading.passes",
]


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

    def mortal_insert(*given, insert=Groups.insert):
        """An append that is one statement opens no transaction."""
        step()
        size = insert(*given)
        step()
        return size

    Database.transaction, Groups.insert = mortal, mortal_insert
    sys.exit(main(arguments))


def _grade(left, arguments, variables):
    os.environ.update(variables)

    def mortal(method):
        def call(*given):
            nonlocal left
            if (left := left - 1) == 0:
                os.kill(os.getpid(), 9)
            answer = method(*given)
            if (left := left - 1) == 0:
                os.kill(os.getpid(), 9)
            return answer

        return call

    for owner, name in ((HostSession, "append"), (GradingSession, "keep"), (GradingSession, "deliver")):
        setattr(owner, name, mortal(getattr(owner, name)))
    sys.exit(main(arguments))


def forked(step, arguments, grading=False):
    """From a process that has the imports behind it, which take longer than the command. Step 0 never comes."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", *_PRELOADED])
    process = context.Process(
        target=_grade if grading else _live, args=(step, list(map(str, arguments)), dict(os.environ))
    )
    process.start()
    return process


def is_killed_at(step, arguments, grading=False):
    """With `grading`, the steps are a pass's appends and uploads."""
    (process := forked(step, arguments, grading)).join()
    return process.exitcode == -9
