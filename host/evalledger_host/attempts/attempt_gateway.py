"""Runs the gateway of one attempt, and the subject behind it, outside the runner's sandbox."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from evalledger_host.attempts.interface import AttemptContext
from evalledger_host.attempts.local_setup import LocalSetup
from evalledger_host.gateway.lifecycle import running_gateway
from evalledger_host.gateway.listener import GatewayState, SandboxListener
from evalledger_host.gateway.observations import SubjectQuestion
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_host.sandbox.process import Command, ProcessTree
from evalledger_host.subjects.command import CommandSubject
from evalledger_host.subjects.dispatcher import SubjectDispatcher
from evalledger_host.subjects.endpoint import EndpointSubject
from evalledger_schemas.workflow import SeparateSubject


class AttemptGateway:
    """Connects the runner's sandbox to models, tools and the subject, and passes their calls on to be recorded."""

    def __init__(self, setup: LocalSetup, context: AttemptContext, state: GatewayState) -> None:
        self._context = context
        self._state = state
        self._running: set[ProcessTree] = set()
        if setup.grants.runner.tools or setup.grants.subject.tools:
            from evalledger_host.gateway.tool_proxy import ToolProxy  # The MCP SDK takes a second to load.

            seconds = setup.version.suite.environment.call_timeout_seconds
            state.tools = ToolProxy(state, setup.environment, setup.team, context.settings, seconds)
        ask = None
        if subject := setup.version.separate_subject:
            dispatcher = SubjectDispatcher(self._subject_client(setup, subject), subject.concurrency, state.failures)
            # The gateway sees every call of a command or a model, but not those that an endpoint makes.
            ask = partial(self._ask, dispatcher, bool(subject.command or subject.model))
        self._listener = SandboxListener(state, setup.grants.runner, ask=ask)

    def _subject_client(self, setup: LocalSetup, subject: SeparateSubject) -> EndpointSubject | CommandSubject:
        if setup.grants.endpoint:
            return EndpointSubject(self._state, subject, setup.grants.endpoint)
        assert setup.subject_runtime
        limits = setup.version.suite.environment
        command = CommandSubject(
            self._state, subject, setup.grants.subject, setup.workspace, setup.subject_runtime, limits
        )
        self._running = command.running
        return command

    async def _ask(self, dispatcher: SubjectDispatcher, is_observable: bool, question: Any, trace: str) -> Any:
        self._state.forwarder.observed.append(SubjectQuestion(trace, is_observable))
        return await dispatcher.ask(question, trace)

    def connect(self, command: Command) -> Command:
        """Returns the command with the variables and forwarded ports by which it reaches the gateway."""
        variables = command.environment | self._listener.variables()
        return replace(command, environment=variables, forwarded_ports=self._listener.forwarded_ports)

    def subject_processes(self) -> list[ProcessTree]:
        return list(self._running)

    def report_calls(self) -> None:
        """Passes on the calls that have finished since the last report."""
        finished = self._state.meter.finished
        observed = self._state.forwarder.observed
        self._context.observe([observed.popleft() for _ in range(len(observed))])
        self._context.record_calls([finished.popleft() for _ in range(len(finished))])

    def poll(self) -> AttemptFailure | None:
        """Reports the finished calls, and returns the failure that must end the attempt now, if any."""
        self.report_calls()
        return self._state.failures.fatal_failure

    def final_failure(self) -> AttemptFailure | None:
        """Returns the failure that the gateway saw, if any. Call it once the gateway has closed."""
        return self._state.failures.worst_failure()


@contextmanager
def open_gateway(setup: LocalSetup, context: AttemptContext) -> Iterator[AttemptGateway]:
    """Runs the attempt's gateway, and reports its last calls once it has closed."""
    environment = setup.version.suite.environment
    blocked = {*environment.blocked, *setup.runner.telemetry}
    seconds = environment.call_timeout_seconds
    with running_gateway(context.attempt, setup.grants, setup.confinement, blocked, seconds) as state:
        gateway = AttemptGateway(setup, context, state)
        yield gateway
    gateway.report_calls()
