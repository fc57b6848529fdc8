"""What lies outside the runner's sandbox during an attempt: the gateway, and the subject behind it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from evalledger_host.attempts.execution import Occasion
from evalledger_host.gateway.entrance import Entrance, Shared
from evalledger_host.gateway.gateway import running_gateway
from evalledger_host.gateway.observed import Asked
from evalledger_host.sandbox.process import Command, ProcessTree
from evalledger_host.sandbox.stops import Stop
from evalledger_host.subjects.command import CommandSubject
from evalledger_host.subjects.desk import Desk
from evalledger_host.subjects.endpoint import Endpoint

if TYPE_CHECKING:
    from evalledger_host.attempts.local import LocalExecution


class Outside:
    def __init__(self, execution: "LocalExecution", occasion: Occasion, shared: Shared) -> None:
        self._occasion, self._shared = occasion, shared
        self._running: set[ProcessTree] = set()
        grants, ask = execution.grants, None
        if grants.runner.tools or grants.subject.tools:
            from evalledger_host.gateway.tools import Tools  # The MCP SDK takes a second to load.

            seconds = execution.version.suite.environment.call_timeout_seconds
            shared.tools = Tools(shared, execution.authority, execution.team, occasion.settings, seconds)
        if subject := execution.version.separate_subject:
            asked: Endpoint | CommandSubject
            if grants.endpoint:
                asked = Endpoint(shared, subject, grants.endpoint)
            else:
                assert execution.subject_runtime
                limits = execution.version.suite.environment
                asked = CommandSubject(
                    shared, subject, grants.subject, execution.workspace, execution.subject_runtime, limits
                )
                self._running = asked.running
            ask = partial(
                self._ask, Desk(asked, subject.concurrency, shared.faults), bool(subject.command or subject.model)
            )
        self._entrance = Entrance(shared, grants.runner, ask=ask)

    async def _ask(self, desk: Desk, is_seen: bool, question: Any, trace: str) -> Any:
        self._shared.forwarder.observed.append(Asked(trace, is_seen))
        return await desk.ask(question, trace)

    def joined_to(self, command: Command) -> Command:
        variables = command.environment | self._entrance.variables()
        return replace(command, environment=variables, doors=self._entrance.doors)

    def subjects(self) -> list[ProcessTree]:
        return list(self._running)

    def report_calls(self) -> None:
        finished, observed = self._shared.meter.finished, self._shared.forwarder.observed
        self._occasion.observe([observed.popleft() for _ in range(len(observed))])
        self._occasion.witness([finished.popleft() for _ in range(len(finished))])

    def news(self) -> Stop | None:
        """What ends the attempt now."""
        self.report_calls()
        return self._shared.faults.ending

    def verdict(self) -> Stop | None:
        """Once the gateway has closed."""
        return self._shared.faults.verdict()


@contextmanager
def outside_of(execution: "LocalExecution", occasion: Occasion) -> Iterator[Outside]:
    environment = execution.version.suite.environment
    blocked, seconds = {*environment.blocked, *execution.runner.telemetry}, environment.call_timeout_seconds
    with running_gateway(occasion.attempt, execution.grants, execution.confinement, blocked, seconds) as shared:
        yield (outside := Outside(execution, occasion, shared))
    outside.report_calls()
