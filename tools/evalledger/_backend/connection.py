"""Connects a command to its ledger, which is a server or the one in this home, and reads its lists.

`--help` imports this module, so each function imports what it needs when it is called. That also spares each kind of
ledger the other's libraries: one needs a database driver, and the other an HTTP client.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from evalledger_schemas.errors import BadInputError

if TYPE_CHECKING:
    from evalledger._backend.bundles.bundle_set import BundleSet
    from evalledger._home import Home
    from evalledger_host.managed.ledger_retries import LedgerRetries
    from evalledger_host.recording.heartbeat import LeaseHeartbeat
    from evalledger_schemas.api import Page
    from evalledger_schemas.operations.host import HostApi
    from evalledger_schemas.operations.public import Api

Item = TypeVar("Item")

_RUN_REFERENCE = re.compile(r"\s*(latest|[0-9a-f]*)\s*", re.IGNORECASE)


class Backend(Protocol):
    """One team's ledger, opened for a command."""

    team: str

    @property
    def api(self) -> Api:
        """The public operations."""

    def remember_keys(self) -> None:
        """Saves the team's key history in this home's trust file, from which bundles are verified."""

    def apply_config(self, asking: Collection[str] | None = ()) -> None:
        """Puts this home's config.yaml in force, and probes the connectors and models in `asking`, or all for None."""

    def host_api(self) -> HostApi:
        """Returns the host's operations, as this home's host key."""

    def retrying_host_api(self, retries: LedgerRetries) -> HostApi:
        """Returns the host's operations for recording a run. They wait for a ledger that is away."""

    def holding_run(self, run: str) -> AbstractContextManager[LeaseHeartbeat]:
        """Holds the lease of a run that this command makes."""

    def import_lock(self, import_key: str) -> AbstractContextManager[object]:
        """Waits until no other command is importing the same files, and keeps the others out."""

    def worker(self, executes: bool, tell: Callable[[str], None]) -> AbstractContextManager[Callable[[str], None]]:
        """Yields a function that takes the id of requested work, and sees that a worker does it."""


def current_home() -> Home:
    """Returns the home folder and the settings that the environment names."""
    from evalledger._home import Home

    return Home.from_environment()


def refuse_token_without_server(token: str | None) -> None:
    """Raises if there is a token, so that work which was meant for a server does not land in this home's ledger."""
    if token:
        raise BadInputError(
            "invalid_setting",
            "EVALLEDGER_TOKEN is set and EVALLEDGER_SERVER is not; set both or, for this home's own ledger, neither",
        )


@contextmanager
def open_backend(writing: bool = False, as_found: bool = False) -> Iterator[Backend]:
    """Opens the ledger for a command that needs more than its API, such as a worker or the trust file."""
    home = current_home()
    if home.server:
        from evalledger._backend.server import ServerLedger

        with ExitStack() as held:
            yield ServerLedger(home, home.server, held)
    else:
        from evalledger._local.ledger import open_ledger

        refuse_token_without_server(home.client_token)
        with open_ledger(home, writing, as_found) as ledger:
            yield ledger


@contextmanager
def open_api(writing: bool = False) -> Iterator[Api]:
    """Opens the ledger's API, which has the groups and methods of the SDK's client."""
    with open_backend(writing) as backend:
        yield backend.api


@contextmanager
def open_configured() -> Iterator[Backend]:
    """Opens the ledger for writing. A local ledger first records the current config.yaml."""
    with open_backend(writing=True) as backend:
        backend.apply_config()
        yield backend


def full_run_id(api: Api, reference: str) -> str:
    """Returns the id of the run that an id, a prefix or `latest` names.

    A full id is not looked up, so acting on a run does not need the permission to read it.
    """
    if re.fullmatch("[0-9a-f]{32}", reference):
        return reference
    return api.runs.get(reference).run_id


def names_a_bundle(text: str) -> bool:
    """Says whether an argument that takes a run or a bundle names a bundle.

    What can be a run's id, or `latest`, always is one, whatever files there are. `./cafe` names such a path.
    """
    return not _RUN_REFERENCE.fullmatch(text) and ("/" in text or "." in text or os.path.exists(text))  # noqa: PTH110


class OpenedRuns(NamedTuple):
    """The full ids of the runs that a command names, and the API that reads them. `bundles` is None for a ledger's."""

    api: Api
    runs: list[str]
    bundles: BundleSet | None = None


@contextmanager
def open_runs(references: Sequence[str], keys: Sequence[Path] | None, trust: Path | None) -> Iterator[OpenedRuns]:
    """Opens runs for reading: from their bundles, verified first, if any of `references` is one, or else the ledger."""
    if any(map(names_a_bundle, references)):
        from evalledger._backend.bundles.api import BundleApi
        from evalledger._local.verification import open_with_trust

        with ExitStack() as held:
            paths = [one for one in dict.fromkeys(references) if names_a_bundle(one)]
            opened = [held.enter_context(open_with_trust(Path(path), keys or [], trust)) for path in paths]
            run_of = {path: bundle.verified.facts.run for path, bundle in zip(paths, opened, strict=True)}
            api = held.enter_context(closing(BundleApi(opened, {run: path for path, run in run_of.items()})))
            runs = [run_of.get(one) or api.bundles.id_of_baseline(one) for one in references]
            yield OpenedRuns(api, runs, api.bundles)
        return
    refuse_keys_without_bundle(references[0], keys, trust)
    with open_api() as ledger:
        yield OpenedRuns(ledger, [_ledger_run_id(ledger, one) for one in references])


def _ledger_run_id(api: Api, reference: str) -> str:
    """Returns a run's full id. If there is no such run, but a path of that name, the error says how to give that."""
    try:
        return full_run_id(api, reference)
    except BadInputError as error:
        if error.code != "run_not_found" or not os.path.exists(reference):  # noqa: PTH110 - Path raises for a long name
            raise
        raise BadInputError(error.code, f"{error.message}; for the bundle of that name, write ./{reference}") from None


def refuse_keys_without_bundle(named: str, keys: Sequence[Path] | None, trust: Path | None) -> None:
    """Raises if --key or --trust was given, since nobody should think that a ledger's run was verified under it."""
    if keys or trust:
        raise BadInputError(
            "usage", f"--key and --trust are for a bundle, and {named} is not the path of one, such as ./pr.zip"
        )


def fetch_all(fetch: Callable[..., Page[Item]], *arguments: Any, **options: Any) -> list[Item]:
    """Returns the items of every page of `fetch(*arguments, **options)`."""
    from evalledger_kernel.paging import all_items

    return list(all_items(fetch, *arguments, **options))


def fetch_first(count: int, fetch: Callable[..., Page[Item]], *arguments: Any, **options: Any) -> list[Item]:
    """Returns the first `count` items of `fetch(*arguments, **options)`, reading only the pages that hold them."""
    from evalledger_kernel.paging import all_items
    from evalledger_schemas.api import MAX_PAGE_ITEMS

    return list(islice(all_items(fetch, *arguments, limit=min(count, MAX_PAGE_ITEMS), **options), count))
