"""Runs an attempt on a remote runner, from the host's side.

It sends the suite, polls for the result, and trusts only what the runner signed.
"""

import json
import secrets
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar

import httpx2

from evalledger_host.attempts.interface import AttemptContext, AttemptResult, subject_mode_of
from evalledger_host.files import blocks_of, hash_file
from evalledger_host.grants.config import HostEnvironment
from evalledger_host.recording.recorder import SigningHost
from evalledger_host.remote_runner.protocol import MESSAGE_HEADER, PATH, SILENCE_SECONDS, read_result
from evalledger_host.retries import FailedTry, RetryPolicy
from evalledger_host.sandbox.failures import CANCELLED, AttemptFailure, UnsupportedError
from evalledger_host.sandbox.process import Workspace
from evalledger_kernel.archive import ArchiveMember, archive_name, write_archive
from evalledger_kernel.events.keys import key_id
from evalledger_kernel.remote import read_response, sign_message
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.base import Isolation, SubjectMode
from evalledger_schemas.bundle import SUITE_FOLDER, WORKFLOW_FILE
from evalledger_schemas.errors import BadInputError, LedgerError, RefusedError, UnavailableError
from evalledger_schemas.events import RunnerAnswered
from evalledger_schemas.remote import AttemptRequest, AttemptResponse
from evalledger_schemas.workflow import WorkflowVersion

# Half of what a runner accepts, so that either clock may be the one that is ahead.
_LIFETIME_SECONDS = 150
_FIRST_CONTACT_SECONDS = 3
_CANCELLING_SECONDS = 15
_BUSY_PAUSE_SECONDS = 1
_UNREACHABLE_PAUSE_SECONDS = 0.2
# Beyond the workflow's own timeout: for waiting behind other attempts, and for installing.
_WAITING_SECONDS = 3_600
_RESULT_OVERHEAD_BYTES = 256 << 20


def _refusal(response: httpx2.Response) -> LedgerError:
    """Returns the error for a failed response. Such a response is not signed, so it can only ever fail an attempt."""
    if response.status_code in (429, 503) and "retry-after" in response.headers:
        return UnavailableError("runner_busy", f"it answered {response.status_code}")
    if response.status_code in (408, 429, 502, 503, 504):
        return UnavailableError("runner_unreachable", f"it answered {response.status_code}")
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        problem = json.loads(next(response.iter_bytes(1 << 12), b""))
        return UnsupportedError("runner_refused", f"{str(problem['detail'])[:500]} ({str(problem['code'])[:64]})")
    return UnsupportedError("runner_refused", f"it answered {response.status_code}, and not as a runner does")


class _Wait:
    """The two deadlines of a host's wait for one attempt: for its end, and for the next word from the runner."""

    def __init__(self, seconds: float, is_cancelled: Callable[[], bool]) -> None:
        self._is_cancelled = is_cancelled
        self._end_by = time.monotonic() + seconds
        self._contact_by = time.monotonic() + _FIRST_CONTACT_SECONDS
        self.is_cancelling = False

    def is_over(self) -> bool:
        return time.monotonic() >= self._end_by

    def check_cancelled(self) -> bool:
        """Returns whether the attempt is to be cancelled. From then on, the runner has only a short time to end it."""
        if not self.is_cancelling and self._is_cancelled():
            self.is_cancelling = True
            self._end_by = time.monotonic() + _CANCELLING_SECONDS
        return self.is_cancelling

    def note_contact(self, after: float = 0) -> None:
        """Restarts the time for which the runner may be silent, `after` seconds from now."""
        self._contact_by = time.monotonic() + after + SILENCE_SECONDS

    def pause_after(self, failed: FailedTry[UnavailableError]) -> float | None:
        """Returns the seconds to wait before the next poll, or None once the runner has been silent too long."""
        if failed.error.code == "runner_busy":  # It is waited for, like the attempts ahead of this one.
            self.note_contact(after=_BUSY_PAUSE_SECONDS)
            return _BUSY_PAUSE_SECONDS
        return None if time.monotonic() > self._contact_by else _UNREACHABLE_PAUSE_SECONDS


@dataclass(frozen=True)
class RemoteAttempt:
    """An attempt that is ready to run on a remote runner."""

    # A runner has no other way to run a suite.
    isolation: ClassVar[Isolation] = "sandbox"
    workflow: PinnedWorkflow
    workspace: Workspace
    host: SigningHost
    url: str
    runner_key: str
    idempotency_key: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def version(self) -> WorkflowVersion:
        return self.workflow.version

    @property
    def subject_mode(self) -> SubjectMode:
        return subject_mode_of(self.version, self.isolation)

    @property
    def framework_version(self) -> str | None:
        """Returns the pinned version. Any other is known only from the packages that the runner reports."""
        return self.version.suite.runner.version

    def _suite_members(self) -> Iterator[ArchiveMember]:
        yield ArchiveMember.of(WORKFLOW_FILE, self.workflow.data)
        for digest, path in {file.digest: self.workspace.suite / file.path for file in self.workflow.files}.items():
            with path.open("rb") as source:
                yield ArchiveMember(archive_name(SUITE_FOLDER, digest), path.stat().st_size, blocks_of(source))

    def _download(self, response: httpx2.Response, digest: str | None) -> None:
        """Saves the result's archive, and checks it against the digest that the runner signed."""
        path = self.workspace.folder / "result.tar"
        max_bytes = (self.version.suite.environment.max_output_mb << 20) + _RESULT_OVERHEAD_BYTES
        with path.open("wb") as archive:
            for block in response.iter_raw():
                archive.write(block)
                if archive.tell() > max_bytes:
                    raise RefusedError("too_large", f"the result is larger than {max_bytes:,} bytes")
        if hash_file(path, path.name, max_bytes).digest != digest:
            raise RefusedError("artifact_altered", "the result is not the one that the runner signed for")

    def _request(
        self, client: httpx2.Client, context: AttemptContext, cancel: bool, with_suite: bool
    ) -> AttemptResponse:
        """Sends one signed request, and returns the verified answer. If that says `done`, it saves the result too."""
        request = AttemptRequest(
            team=self.host.team,
            runner=key_id(self.runner_key),
            run=context.run,
            attempt=context.attempt,
            workflow=self.workflow.digest,
            nonce=secrets.token_hex(16),
            idempotency_key=self.idempotency_key,
            expires=int(time.time()) + _LIFETIME_SECONDS,
            cancel=cancel,
        )
        line = sign_message(self.host.signer, request)
        headers = {MESSAGE_HEADER: line.decode(), "Accept-Encoding": "identity"}
        content = write_archive(self._suite_members()) if with_suite else None
        try:
            with client.stream("POST", self.url + PATH, headers=headers, content=content) as response:
                if not response.is_success:
                    raise _refusal(response)
                answer = read_response(response.headers.get(MESSAGE_HEADER, "").encode(), self.runner_key, line)
                if answer.state == "done":
                    self._download(response, answer.result)
                return answer
        except httpx2.RequestError as error:
            raise UnavailableError("runner_unreachable", str(error) or type(error).__name__) from None

    def _await_result(self, client: httpx2.Client, context: AttemptContext) -> AttemptResponse | AttemptFailure:
        """Polls the runner until the attempt is done, lost, cancelled or out of time."""
        wait = _Wait(self.version.suite.environment.timeout_seconds + _WAITING_SECONDS, context.is_cancelled)
        policy = RetryPolicy(UnavailableError, wait.pause_after)
        state = None

        def poll() -> AttemptResponse | None:
            if wait.is_over():
                return None
            cancel = wait.check_cancelled()
            return self._request(client, context, cancel, with_suite=state == "suite_needed" and not cancel)

        while answer := policy.call(poll):
            if answer.state == "done":
                return answer
            if answer.state == "suite_needed" and wait.is_cancelling:
                break
            if answer.state == "suite_needed" and state == "running":
                return AttemptFailure("runner_error", "runner_lost", "the remote runner forgot the attempt")
            wait.note_contact()
            state = answer.state
        if wait.is_cancelling:
            return CANCELLED
        return AttemptFailure("timed_out", "runner_stalled", "the remote runner never finished")

    def perform(self, context: AttemptContext) -> AttemptResult:
        """Runs the attempt on the runner, records its calls, and returns its result."""
        name = f"the remote runner {self.version.suite.runner.remote}"
        context.progress(f"Running on {name}, at {self.url}")
        trusted = self.url.startswith("https:") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        with httpx2.Client(verify=trusted, timeout=httpx2.Timeout(SILENCE_SECONDS, connect=5)) as client:
            try:
                answer = self._await_result(client, context)
                if isinstance(answer, AttemptFailure):
                    return AttemptResult.failed(answer)
                folder = self.workspace.folder
                result, calls = read_result(folder / "result.tar", folder / "result", context.attempt)
            except UnsupportedError as error:
                message = f"{name} refused: {error.message}"
                return AttemptResult.failed(AttemptFailure("unsupported", error.code, message))
            except (RefusedError, BadInputError) as error:
                message = f"the answer of {name} is refused: {error.message} ({error.code})"
                return AttemptResult.failed(AttemptFailure("runner_error", "runner_answer_refused", message))
            except UnavailableError as error:
                if error.code != "runner_unreachable":
                    raise
                message = f"cannot reach {name}: {error.message}"
                return AttemptResult.failed(AttemptFailure("runner_error", error.code, message))
        assert answer.result
        runner = key_id(self.runner_key)
        answered = RunnerAnswered(attempt=context.attempt, runner=runner, request=answer.request, result=answer.result)
        context.record_calls([*calls, answered])
        return result


def prepare_remote(
    workflow: PinnedWorkflow, workspace: Workspace, host: SigningHost, host_env: HostEnvironment
) -> RemoteAttempt:
    """Returns an attempt at a workflow on the remote runner that it names. Raises if that is not registered."""
    name = workflow.version.suite.runner.remote or ""
    if (runner := host_env.team(host.team).runners.get(name)) is None:
        line = f"teams: {{{host.team}: {{runners: {{{name}: {{url: https://..., key: runner.pub.pem}}}}}}}}"
        message = f"this host knows no remote runner {name}; to register it, put `{line}` in its {host_env.path.name}"
        raise UnsupportedError("runner_not_registered", message)
    return RemoteAttempt(workflow, workspace, host, runner.url.rstrip("/"), host_env.public_key(runner.key))
