"""The SDK's client: the server's API, and methods that work with folders and files on this machine."""

import tempfile
import warnings
from collections import deque
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Self

from evalledger._client import archives
from evalledger._client.checking import check_folder
from evalledger._client.remote import Remote
from evalledger._home import Home
from evalledger_host.recording.bundle import write_folder
from evalledger_host.recording.credential_search import masking_notice
from evalledger_host.runs.imports import import_settings, prepare_import
from evalledger_host.workflows.resolution import resolve_workflow
from evalledger_host.workflows.review import resolve_to_run
from evalledger_schemas.api import Accepted
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.releases import Release
from evalledger_schemas.views import RunView

AnyPath = str | PathLike[str]


def _optional(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path)


class Client(Remote):
    """Calls a server as one principal of one team. It holds no host key, and cannot append an event.

    The arguments default to `EVALLEDGER_SERVER` and `EVALLEDGER_TOKEN`. Every failure is a `LedgerError`.
    """

    def __init__(self, server: str | None = None, token: str | None = None) -> None:
        self._home = Home.from_environment()
        server = server or self._home.server
        if not server:
            raise BadInputError("invalid_setting", "give the server's URL, or set EVALLEDGER_SERVER")
        super().__init__(server, token or self._home.client_token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(
        self,
        suite: AnyPath,
        *,
        gate: AnyPath | None = None,
        idempotency_key: str | None = None,
        baseline: str | None = None,
    ) -> Accepted:
        """Packs a suite's folder, uploads it and queues a managed run."""
        with tempfile.TemporaryDirectory() as copy:
            resolved, _ = resolve_to_run(Path(suite), _optional(gate), self._home.private, Path(copy))
            return archives.request_run(self, resolved, Path(copy), idempotency_key, baseline)

    def submit_results(
        self,
        files: Sequence[AnyPath],
        *,
        gate: AnyPath | None = None,
        expect_cases: int | None = None,
        scorer: str | Sequence[str] | None = None,
        pass_at: str = "1",
        plan: AnyPath | None = None,
        baseline: str | None = None,
        redact: bool = False,
    ) -> Accepted:
        """Uploads the result files of one run, for a worker to read and sign.

        A file that holds a credential is refused. With `redact`, a masked copy is uploaded, and a warning says so.
        """
        if isinstance(files, str) or not files:
            raise BadInputError("usage", "give a list of one or more result files")
        settings = import_settings(_optional(gate), expect_cases, scorer, pass_at, _optional(plan), redact)
        with tempfile.TemporaryDirectory() as copies:
            prepared = prepare_import(list(map(Path, files)), settings, Path(copies))
            for words in prepared.masked:
                warnings.warn(masking_notice(words), stacklevel=2)
            return archives.request_import(self, prepared, baseline)

    def wait(self, run: str) -> RunView:
        """Waits until the run has closed and awaits no decision. Only `gate.verdict == "pass"` is a pass."""
        return deque(self.runs.follow(run), maxlen=1)[0]

    def check(self, suite: AnyPath, gate: str, *, policy: AnyPath | None = None, rollback: bool = False) -> Release:
        """Asks whether a suite's folder, exactly as it is, may ship under a gate. Only `allowed` says that it may.

        `policy` is a file that takes the place of the workflow's own.
        """
        return check_folder(self, resolve_workflow(Path(suite), _optional(policy), self._home.private), gate, rollback)

    def publish(self, bundle: AnyPath) -> Accepted:
        """Uploads a bundle's folder, so that the server admits its run."""
        return archives.publish(self, Path(bundle))

    def export(self, run: str, out: AnyPath) -> None:
        """Writes a sealed run, with a checkpoint and proofs, to a new folder."""
        with write_folder(Path(out)) as draft:
            archives.export(self, run, draft, proofs=True)
