"""The SDK's client: a ledger's API, and methods that work with folders and files on this machine."""

import tempfile
import warnings
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

from evalledger._backend.connection import refuse_token_without_server
from evalledger._client import archives
from evalledger._client.checking import check_folder
from evalledger._client.remote import Remote
from evalledger._home import Home
from evalledger._sdk.recording import Recording
from evalledger_host.recording.bundle import bundle_draft
from evalledger_host.recording.credential_search import masking_notice
from evalledger_host.results.run_results import read_results
from evalledger_host.runs.imports import ImportSettings, import_settings, prepare_import
from evalledger_host.workflows.checkouts import full_commit
from evalledger_host.workflows.resolution import resolve_workflow
from evalledger_host.workflows.review import resolve_to_run
from evalledger_kernel.permissions import require
from evalledger_schemas.api import Accepted
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.operations.declaration import operation_of
from evalledger_schemas.operations.public import Api
from evalledger_schemas.operations.transfers import TransfersApi
from evalledger_schemas.releases import Release
from evalledger_schemas.views import RunView

if TYPE_CHECKING:
    from evalledger._sdk.embedded import EmbeddedLedger

AnyPath = str | PathLike[str]


def _optional(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path)


def _open_embedded(home: Home, token: str | None) -> "EmbeddedLedger":
    from evalledger._sdk.embedded import EmbeddedLedger  # A server's client needs no database driver.

    refuse_token_without_server(token)
    return EmbeddedLedger(home)


class Client(Api):
    """Calls a server as one principal of one team or, with no server, uses this home's own ledger.

    The arguments default to `EVALLEDGER_SERVER` and `EVALLEDGER_TOKEN`. Every failure is a `LedgerError`.
    """

    def __init__(self, server: str | None = None, token: str | None = None) -> None:
        self._home = Home.from_environment()
        server = server or self._home.server
        token = token or self._home.client_token
        self._ledger = Remote(server, token) if server else _open_embedded(self._home, token)
        super().__init__(self._ledger.call)

    def close(self) -> None:
        """Closes its connections to the server, or the home's ledger."""
        self._ledger.close()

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
        pass_at: str | None = None,
        plan: AnyPath | None = None,
        baseline: str | None = None,
        redact: bool = False,
        name: str | None = None,
        columns: Mapping[str, str] | None = None,
    ) -> Accepted:
        """Uploads the result files of one run, for a worker to read and sign.

        A file that holds a credential is refused. With `redact`, a masked copy is uploaded, and a warning says so.
        """
        if isinstance(files, str) or not files:
            raise BadInputError("usage", "give a list of one or more result files")
        settings = import_settings(
            _optional(gate), expect_cases, scorer, pass_at, _optional(plan), redact, name, columns
        )
        return self._submit_import(list(map(Path, files)), settings, baseline)

    def _submit_import(
        self, files: Sequence[Path], settings: ImportSettings, baseline: str | None, read_first: bool = False
    ) -> Accepted:
        """Uploads result files. With `read_first`, one that a worker could not read raises, and nothing is recorded."""
        with tempfile.TemporaryDirectory() as copies:
            prepared = prepare_import(files, settings, Path(copies))
            for words in prepared.masked:
                warnings.warn(masking_notice(words), stacklevel=3)
            with read_results(prepared.files, prepared.workflow.version.suite) if read_first else nullcontext():
                return archives.request_import(self, prepared, baseline)

    def record(
        self,
        name: str,
        planned: int | Iterable[str | int],
        *,
        gate: AnyPath | None = None,
        scorer: str | Sequence[str] | None = None,
        pass_at: str | None = None,
        plan: AnyPath | None = None,
        baseline: str | None = None,
    ) -> Recording:
        """Returns a recording of your own loop, for a `with` block. `planned` is the number of rows, or their ids.

        The settings and the ledger are checked now, before the loop is paid for. A credential in a row is masked.
        """
        settings = import_settings(_optional(gate), None, scorer, pass_at, _optional(plan), redact=True, name=name)
        settings.runner_for("dataset")
        require(self.team.me().permissions, operation_of(TransfersApi.request_import).needs)
        baseline_id = self.runs.get(baseline).run_id if baseline else None

        def submit(rows: Path) -> RunView:
            return self.wait(self._submit_import([rows], settings, baseline_id, read_first=True).run_id)

        return Recording(planned, submit)

    def wait(self, run: str) -> RunView:
        """Waits until the run has closed and awaits no decision. Only `gate.verdict == "pass"` is a pass."""
        return deque(self.runs.follow(run), maxlen=1)[0]

    def check(
        self,
        suite: AnyPath,
        gate: str,
        *,
        policy: AnyPath | None = None,
        rollback: bool = False,
        commit: str | None = None,
    ) -> Release:
        """Asks whether a suite's folder, exactly as it is, may ship under a gate. Only `allowed` says that it may.

        `policy` is a file that takes the place of the workflow's own. With `commit`, the files must be that commit's.
        """
        resolved = resolve_workflow(Path(suite), _optional(policy), self._home.private)
        full_id = None if commit is None else full_commit(commit, resolved.source_root)
        return check_folder(self, resolved, gate, rollback, full_id)

    def publish(self, bundle: AnyPath) -> Accepted:
        """Uploads a bundle, so that the server admits its run."""
        return archives.publish(self, Path(bundle))

    def export(self, run: str, out: AnyPath) -> None:
        """Writes a sealed run, with a checkpoint and proofs, to a new folder or `.zip` file."""
        with bundle_draft(Path(out)) as draft:
            archives.export(self, run, draft, proofs=True)
