"""Connects a command to its ledger, local or remote.

The functions import what they need when they are called, so a module of commands can import them without slowing
`--help`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evalledger._backend.base import Backend
    from evalledger._home import Home
    from evalledger_schemas.operations.public import Api


def current_home() -> Home:
    """Returns the home folder and the settings that the environment names."""
    from evalledger._home import Home

    return Home.from_environment()


def open_api(writing: bool = False) -> AbstractContextManager[Api]:
    """Opens the ledger's API, which has the groups and methods of the SDK's client."""
    from evalledger._backend import connect

    return connect.open_api(writing)


def open_backend(writing: bool = False, as_found: bool = False) -> AbstractContextManager[Backend]:
    """Opens the ledger for a command that needs more than its API, such as a worker or the trust file."""
    from evalledger._backend import connect

    return connect.open_backend(current_home(), writing, as_found)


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
