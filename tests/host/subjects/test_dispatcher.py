"""The questions that a runner puts to a separate subject."""

import asyncio

from evalledger_host.gateway.failures import FailureTracker
from evalledger_host.subjects.dispatcher import SubjectDispatcher, SubjectFailedError


def test_one_trials_answer_does_not_clear_anothers_failure_on_the_same_question():
    async def subject(question, trace):
        await asyncio.sleep(0)
        if trace == "first":
            raise SubjectFailedError("it crashed")
        return "ok"

    async def ask_twice():
        dispatcher = SubjectDispatcher(subject, 2, failures)
        return await asyncio.gather(dispatcher.ask("q", "first"), dispatcher.ask("q", "second"), return_exceptions=True)

    failures = FailureTracker()
    assert (asyncio.run(ask_twice())[1], failures.worst_failure().cause) == ("ok", "subject_failed")
