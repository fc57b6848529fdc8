"""Runs a subject that is a command.

Each question starts it afresh, in a sandbox that holds only a throwaway copy of the subject's own files.
"""

import asyncio
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any

from evalledger_host.files import tail_of
from evalledger_host.gateway.listener import GatewayState, SandboxListener
from evalledger_host.grants.grant import Zone
from evalledger_host.runners.base import base_environment
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_host.sandbox.layer import Layer
from evalledger_host.sandbox.process import Command, ProcessTree, Workspace
from evalledger_host.sandbox.runtime import Runtime
from evalledger_host.subjects.dispatcher import MAX_ANSWER_BYTES, SubjectFailedError, answer_too_large, as_text
from evalledger_schemas.workflow import Environment, SeparateSubject

_CHECK_SECONDS = 0.05


@dataclass
class CommandSubject:
    """A subject that reads a question on standard input and writes its answer on standard output.

    `running` holds its process trees, which count towards the attempt's limits, as do its folders.
    """

    gateway: GatewayState
    subject: SeparateSubject
    zone: Zone
    attempt: Workspace
    runtime: Runtime
    limits: Environment
    running: set[ProcessTree] = field(default_factory=set)
    _numbers: "count[int]" = field(default_factory=count)
    _idle_layers: SimpleQueue[Layer] = field(default_factory=SimpleQueue)

    def _workspace(self) -> Workspace:
        """Returns the folders for one question, with a layer that no other question is using."""
        name = f"subject-{next(self._numbers)}"
        try:
            layer = self._idle_layers.get_nowait()
        except Empty:
            layer = Layer(self.attempt.subject, self.attempt.folder / name)
        return Workspace(self.attempt.writable / name, self.attempt.subject, layer)

    def _wait(self, tree: ProcessTree, command: Command, cancelled: Event) -> int | None:
        """Returns the command's exit code, or None if it timed out, was cancelled or wrote too much."""
        assert command.stdout
        for _ in range(round(self.limits.call_timeout_seconds / _CHECK_SECONDS)):
            with suppress(subprocess.TimeoutExpired):
                return tree.process.wait(_CHECK_SECONDS)
            if cancelled.is_set() or command.stdout.stat().st_size > MAX_ANSWER_BYTES:
                break
        return None

    def _run(self, question: Any, listener: SandboxListener, cancelled: Event) -> str:
        """Runs the command on one question, blocking until it ends, and returns its answer."""
        confinement, failures = self.gateway.confinement, self.gateway.failures
        workspace = self._workspace()
        try:
            question_file, answer = workspace.folder / "question", workspace.folder / "answer"
            question_file.write_text(as_text(question), encoding="utf-8", errors="replace")
            variables = base_environment(confinement.runner_paths(workspace, self.runtime))
            variables |= self.subject.env | listener.variables()
            command = Command(
                self.subject.command, variables, self.zone.mounts, listener.forwarded_ports, question_file, answer
            )
            try:
                with confinement.start(command, workspace, self.runtime, self.limits) as tree:
                    self.running.add(tree)
                    try:
                        exit_code = self._wait(tree, command, cancelled)
                    finally:
                        self.running.discard(tree)
            except (FileNotFoundError, PermissionError) as error:
                raise SubjectFailedError(f"cannot start {self.subject.command[0]}: {error.strerror}") from None
            if answer.stat().st_size > MAX_ANSWER_BYTES:
                raise answer_too_large(failures)
            if exit_code is None and not cancelled.is_set():
                message = f"the subject gave no answer in `callTimeoutSeconds: {self.limits.call_timeout_seconds}`"
                raise failures.end(AttemptFailure("timed_out", "subject_stalled", message))
            if exit_code != 0:
                raise SubjectFailedError("\n".join([f"the subject exited with {exit_code}", *tail_of(workspace.log)]))
            return answer.read_bytes().decode(errors="replace").removesuffix("\n")
        finally:
            self._idle_layers.put(workspace.layer)
            # What this cannot remove goes with the attempt's own folder.
            with suppress(RecursionError):
                shutil.rmtree(workspace.folder, ignore_errors=True)

    async def __call__(self, question: Any, trace: str) -> str:
        listener = SandboxListener(self.gateway, self.zone, trace)
        cancelled = Event()
        work = self.gateway.loop.run_in_executor(None, self._run, question, listener, cancelled)
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            cancelled.set()
            await asyncio.gather(work, return_exceptions=True)
            message = "the subject had not answered when the suite ended"
            self.gateway.failures.record_failure(listener, AttemptFailure("timed_out", "subject_stalled", message))
            raise
        finally:
            await listener.close()
