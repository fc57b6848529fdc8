"""Records one attempt, and its rows."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from evalledger_host.attempts.execution import Execution, Occasion
from evalledger_host.attempts.judgment import judge, may_be_scored
from evalledger_host.attempts.local import unreadable
from evalledger_host.recording.recorder import Recorder
from evalledger_host.results.collect import read_results
from evalledger_kernel.errors import BadInputError
from evalledger_schemas.events import CallFinished, RunnerAnswered

Witnessed = list[CallFinished | RunnerAnswered]


@contextmanager
def _witnessing(recorder: Recorder) -> Iterator[Callable[[Witnessed], None]]:
    """Calls are recorded as they end, so a host that dies leaves what was spent in the log.

    That happens in another thread, because a ledger that is slow must not keep the suite's limits from being watched.
    """
    waiting: Witnessed = []
    writing: Future[None] | None = None

    def record(bodies: Witnessed) -> None:
        for body in bodies:
            recorder.record(body)
        recorder.flush()

    def witness(bodies: Witnessed) -> None:
        nonlocal waiting, writing
        waiting += bodies
        if (writing is None or (writing.done() and writing.result() is None)) and waiting:
            writing, waiting = writer.submit(record, waiting), []

    with ThreadPoolExecutor(1) as writer:
        yield witness
    if writing:
        writing.result()
    for body in waiting:
        recorder.record(body)


def execute(recorder: Recorder, execution: Execution, is_cancelled: Callable[[], bool]) -> str | None:
    """Gives the reason, in words, if the attempt did not succeed."""
    version = execution.version
    recorder.start_attempt(version.suite.runner.version, execution.isolation, execution.subject_mode)
    # The start is durable before the suite runs, so a run cannot be made to vanish by killing it.
    recorder.flush()
    with _witnessing(recorder) as witness:
        run, attempt = recorder.facts.run, recorder.state.attempt
        performed = execution.perform(Occasion(run, attempt, is_cancelled, recorder.host.progress, witness))

    if performed.installed:
        recorder.commit_document("packages", performed.installed.model_dump_json().encode())
    if performed.log:
        recorder.commit_file("log", performed.log)
    with ExitStack() as held:
        results, ending = None, performed.ending
        try:
            results = held.enter_context(read_results(performed.files, version.suite)) if performed.files else None
        except BadInputError as error:
            performed = replace(performed, ending=replace(ending, stop=ending.stop or unreadable(error)))
        for file in performed.files:
            recorder.commit_file("result", file)
        stop = judge(version, performed, results, execution.isolation == "sandbox")
        recorder.end_attempt(stop, ending)
        # From here on, a host that takes the run over need not run the suite again.
        recorder.flush()
        if results and may_be_scored(version, stop.cause if stop else None, results):
            recorder.accept(results)
    return stop.explanation if stop else None
