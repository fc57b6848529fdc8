"""The questions that a runner puts to a separate subject."""

import asyncio

from evalledger_host.gateway.faults import Faults
from evalledger_host.subjects.desk import Desk, SubjectFailedError


def test_one_trials_answer_does_not_clear_anothers_failure_on_the_same_question():
    async def subject(question, trace):
        await asyncio.sleep(0)
        if trace == "first":
            raise SubjectFailedError("it crashed")
        return "ok"

    async def ask_twice():
        desk = Desk(subject, 2, faults)
        return await asyncio.gather(desk.ask("q", "first"), desk.ask("q", "second"), return_exceptions=True)

    faults = Faults()
    assert (asyncio.run(ask_twice())[1], faults.verdict().cause) == ("ok", "subject_failed")
