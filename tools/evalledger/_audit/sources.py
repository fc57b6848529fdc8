"""Reads a log for an audit, from a ledger or from a folder that `export --log` wrote, and writes such folders."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from evalledger._verify.folder import UntrustedFolder
from evalledger_kernel.archive import archive_name
from evalledger_kernel.events.envelope import read_admitted
from evalledger_kernel.log.checkpoint import Checkpoint
from evalledger_schemas.api import Page
from evalledger_schemas.bundle import CHECKPOINT_FILE, LOG_FILE, MANIFEST_FILE, WORKFLOWS_FOLDER, LogManifest
from evalledger_schemas.errors import BadInputError, LedgerError, RefusedError
from evalledger_schemas.governance import GateChanged
from evalledger_schemas.operations.public import Api
from evalledger_schemas.passes import DecisionRequested

Item = TypeVar("Item")


def prefetched_items(fetch: Callable[..., Page[Item]], *arguments: Any, **options: Any) -> Iterator[Item]:
    """Yields the items of every page, fetching the next page while the current one is being read."""
    page = fetch(*arguments, **options)
    with ThreadPoolExecutor(1) as pool:
        while page.next:
            next_page = pool.submit(fetch, *arguments, **options | {"cursor": page.next})
            yield from page.items
            page = next_page.result()
    yield from page.items


class LedgerSource:
    """A team's log, read through the API, up to the checkpoint that was current when this was created."""

    def __init__(self, api: Api, team: str) -> None:
        self.api = api
        self.team = team
        self.checkpoint = Checkpoint.read(api.log.checkpoint())

    def entries(self, start: int = 0) -> Iterator[tuple[int, bytes]]:
        """Yields the index and line of each entry from `start`."""
        entries = islice(
            prefetched_items(self.api.log.entries, cursor=str(start)), max(0, self.checkpoint.size - start)
        )
        return ((entry.index, entry.line.encode(errors="replace")) for entry in entries)

    def workflow(self, digest: str) -> bytes:
        """Returns the stored bytes of a workflow version or a policy."""
        try:
            return self.api.log.workflow(digest)
        except LedgerError as error:
            if error.code in ("workflow_not_found", "content_erased", "content_unavailable"):
                raise RefusedError("artifact_missing", f"the workflow version or policy {digest} is gone") from None
            raise


class ExportSource:
    """A log that `export --log` wrote to a folder."""

    def __init__(self, path: Path) -> None:
        if not (path / LOG_FILE).exists():
            raise BadInputError("not_an_export", f"{path} has no {LOG_FILE}; `evalledger export --log` writes one")
        self._folder = folder = UntrustedFolder(path)
        self.team = folder.versioned(MANIFEST_FILE, LogManifest).team
        self.checkpoint = folder.note(CHECKPOINT_FILE, Checkpoint.read)

    def entries(self) -> Iterator[tuple[int, bytes]]:
        return enumerate(self._folder.lines(LOG_FILE))

    def workflow(self, digest: str) -> bytes:
        return self._folder.document(archive_name(WORKFLOWS_FOLDER, digest))


def export_log(source: LedgerSource, folder: Path) -> None:
    """Writes the log, its checkpoint, and the workflows and policies that it names.

    The folder holds no answers or evidence, so it can be handed to an auditor.
    """
    (folder / WORKFLOWS_FOLDER).mkdir()
    count = 0
    with (folder / LOG_FILE).open("wb") as file:
        for index, line in source.entries():
            if index != count:
                break
            file.write(line + b"\n")
            count += 1
            event = read_admitted(line)
            policy = event.body.policy if isinstance(event.body, DecisionRequested) else None
            approved = event.body.change.workflow if isinstance(event.body, GateChanged) else None
            for name in filter(None, [event.header.workflow, policy, approved]):
                path = folder / archive_name(WORKFLOWS_FOLDER, name)
                if not path.exists():
                    path.write_bytes(source.workflow(name))
    if count != source.checkpoint.size:
        raise RefusedError("log_truncated", f"entry {count:,} is gone; `evalledger audit` says more")
    (folder / CHECKPOINT_FILE).write_bytes(source.checkpoint.note.encode())
    (folder / MANIFEST_FILE).write_bytes(LogManifest(format=1, team=source.team).model_dump_json().encode() + b"\n")
