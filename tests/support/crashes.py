"""Runs the command line in a process that gets SIGKILL just before or just after its nth durable step."""

import multiprocessing
import os
import signal
import sys
from contextlib import contextmanager
from itertools import count

from evalledger._cli.main import main
from evalledger_api.operations.grading_session import GradingSession
from evalledger_api.operations.host_session import HostSession
from evalledger_host.recording import recorder
from evalledger_ingestion.admission.batches import Admission
from evalledger_ingestion.store.database import Database

_PRELOADED = [
    "evalledger._cli.invocation",
    "evalledger._local.ledger",
    "evalledger_host.connectors.mcp",
    "evalledger_host.grading.passes",
    "evalledger_host.runs.imports",
]


def _countdown(steps):
    """Returns a function that kills this process when it is called for the nth time."""
    calls = count(1)

    def step():
        if next(calls) == steps:
            os.kill(os.getpid(), signal.SIGKILL)

    return step


def _crash_at_commit(steps, arguments, variables):
    """Runs the command, counting a step before and after each database write."""
    os.environ.update(variables)
    step = _countdown(steps)
    recorder._FLUSH_EVENTS = 3
    transaction = Database.transaction

    @contextmanager
    def counted_transaction(database):
        with transaction(database) as sql:
            yield sql
            wrote = sql.connection.execute("SELECT pg_current_xact_id_if_assigned() AS id").fetchone()["id"]
            if wrote:
                step()
        if wrote:
            step()

    def counted_insert(*given, insert=Admission._write_in_one_statement):
        """Counts an append that is a single statement, and so opens no transaction."""
        step()
        size = insert(*given)
        step()
        return size

    Database.transaction = counted_transaction
    Admission._write_in_one_statement = counted_insert
    sys.exit(main(arguments))


def _crash_in_grading(steps, arguments, variables):
    """Runs the command, counting a step before and after each append and upload of a grading pass."""
    os.environ.update(variables)
    step = _countdown(steps)

    def counted(method):
        def call(*given):
            step()
            answer = method(*given)
            step()
            return answer

        return call

    HostSession.append = counted(HostSession.append)
    GradingSession.store_evidence = counted(GradingSession.store_evidence)
    GradingSession.store_spans = counted(GradingSession.store_spans)
    sys.exit(main(arguments))


def start_crashing(step, arguments, grading=False):
    """Starts the command in a process that is killed at that step, or never for step 0.

    It forks from a process that has already done the imports, which take longer than the command.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", *_PRELOADED])
    process = context.Process(
        target=_crash_in_grading if grading else _crash_at_commit,
        args=(step, list(map(str, arguments)), dict(os.environ)),
    )
    process.start()
    return process


def is_killed_at(step, arguments, grading=False):
    """Runs the command, and returns whether it reached that step and was killed.

    With `grading`, the steps are a grading pass's appends and uploads.
    """
    process = start_crashing(step, arguments, grading)
    process.join()
    return process.exitcode == -signal.SIGKILL
