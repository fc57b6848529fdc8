"""A release gate for AI agents that cannot go green by accident and whose verdict anyone can check.

The public interface is the `evalledger` command and the names in `__all__`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evalledger._local.verification import Verification, verify
    from evalledger._sdk.client import Client
    from evalledger_schemas.api import Accepted, Page
    from evalledger_schemas.errors import (
        BadInputError,
        LedgerError,
        NotAuthorisedError,
        UnavailableError,
        VerificationError,
    )
    from evalledger_schemas.views import RunView

__all__ = [
    "Accepted",
    "BadInputError",
    "Client",
    "LedgerError",
    "NotAuthorisedError",
    "Page",
    "RunView",
    "UnavailableError",
    "Verification",
    "VerificationError",
    "verify",
]

_HOMES = {
    "Client": "evalledger._sdk.client",
    "Verification": "evalledger._local.verification",
    "verify": "evalledger._local.verification",
    "Accepted": "evalledger_schemas.api",
    "Page": "evalledger_schemas.api",
    "RunView": "evalledger_schemas.views",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Loaded on first use, because the command line starts by importing this package."""
        if name not in __all__:
            raise AttributeError(f"module 'evalledger' has no attribute {name!r}")
        return getattr(import_module(_HOMES.get(name, "evalledger_schemas.errors")), name)
