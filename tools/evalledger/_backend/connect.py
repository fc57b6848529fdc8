"""Opens the ledger that a command works with: a server, or the one in this home.

Each kind is imported only when it is chosen, since one needs a database driver and the other an HTTP client.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from evalledger._backend.base import Backend
from evalledger._home import Home
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.operations.public import Api


@contextmanager
def open_backend(home: Home, writing: bool = False, as_found: bool = False) -> Iterator[Backend]:
    if home.server:
        from evalledger._backend.server import open_server

        with open_server(home, home.server) as server:
            yield server
    elif home.token:
        raise BadInputError(
            "invalid_setting",
            "EVALLEDGER_TOKEN is set and EVALLEDGER_SERVER is not; set both or, for this home's own ledger, neither",
        )
    else:
        from evalledger._local.ledger import open_ledger

        with open_ledger(home, writing, as_found) as ledger:
            yield ledger


@contextmanager
def open_api(writing: bool = False) -> Iterator[Api]:
    """Opens the API of the ledger that the environment names."""
    with open_backend(Home.from_environment(), writing) as backend:
        yield backend.api
