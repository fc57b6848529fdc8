"""What the control plane records on people's behalf. Its events pass the same admission as a host's."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from evalledger_ingestion.admission import streams
from evalledger_ingestion.admission.admit import Admission
from evalledger_ingestion.store.database import Database
from evalledger_kernel.errors import NotAuthorisedError, RefusedError
from evalledger_kernel.events.envelope import Author
from evalledger_kernel.events.history import History, run_control_stream, run_stream
from evalledger_kernel.events.keyring import KEYS_STREAM
from evalledger_kernel.events.keys import Signer, key_id
from evalledger_schemas.base import HostScope
from evalledger_schemas.events import ControlBody, HostEnrolled, LogOpened, RunAbandoned, RunAssigned


class ControlPlane:
    def __init__(
        self, database: Database, admission: Admission, team: str, signer: Signer, clock: Callable[[], str]
    ) -> None:
        self._database = database
        self._admission = admission
        self._team = team
        self._signer = signer
        self._clock = clock

    def open_log(self, log_key: str, recovery_key: str) -> None:
        """Does nothing if the team already has a log."""
        with self._database.lock(f"{self._team}/{KEYS_STREAM}"):
            if self._admission.history(self._team).keys.origin is None:
                opened = LogOpened(
                    origin=f"evalledger/{secrets.token_hex(16)}",
                    control_key=self._signer.public_key,
                    log_key=log_key,
                    recovery_key=recovery_key,
                )
                event = Author(self._signer, self._team, KEYS_STREAM).sign(opened, None, self._clock())
                self._admission.open_log(self._team, event.line)

    def enrol(self, public_key: str, scope: HostScope) -> None:
        """Does nothing if the key is already enrolled."""
        with self._database.lock(f"{self._team}/{KEYS_STREAM}"):
            history = self._admission.history(self._team)
            if key_id(public_key) not in history.keys.hosts:
                author = Author(self._signer, self._team, KEYS_STREAM)
                self._record(history, author, HostEnrolled(public_key=public_key, scope=scope))

    def assign(self, run: str, host: str) -> None:
        history, author = self._about(run)
        self._record(history, author, RunAssigned(host=host, head=history.heads[run_stream(run)]))

    @contextmanager
    def attending(self, run: str) -> Iterator[None]:
        """Held by the process that is making a run, for as long as it lives."""
        with self._database.lock(f"{self._team}/{run_stream(run)}"):
            yield

    def abandon_unattended(self, host: str) -> None:
        """Closes the host's open runs whose process has gone."""
        with self._database.transaction() as sql:
            runs = streams.open_runs(sql, self._team, host)
        for run in runs:
            with self._database.lock(f"{self._team}/{run_stream(run)}", wait=False) as unattended:
                history, author = self._about(run)
                if unattended and not history.runs[run].closed:
                    head = history.heads[run_stream(run)]
                    self._record(history, author, RunAbandoned(cause="host_lost", head=head))

    def _about(self, run: str) -> tuple[History, Author]:
        history = self._admission.history(self._team, [run_stream(run), run_control_stream(run)])
        if run not in history.runs:
            raise RefusedError("wrong_run", f"there is no run {run}")
        return history, Author(self._signer, self._team, run_control_stream(run), run, history.runs[run].workflow)

    def _record(self, history: History, author: Author, body: ControlBody) -> None:
        if not history.keys.is_control(self._signer.key_id):
            raise NotAuthorisedError(
                "unknown_key",
                f"the log of team {self._team} was opened with another control key; use the keys folder of the "
                "home that opened it, or set EVALLEDGER_TEAM to a team of your own",
            )
        event = author.sign(body, history.heads.get(author.stream), self._clock())
        self._admission.append(self._team, [event.line])
