"""The public API, answered from verified bundles. Whatever only a ledger can do or know is refused."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from evalledger._backend.bundles import handlers, releases
from evalledger._backend.bundles.bundle_set import BundleSet, not_in_bundle
from evalledger._verify.bundle import OpenBundle
from evalledger_kernel.arguments import checked_arguments
from evalledger_schemas.operations.declaration import Arguments, Operation
from evalledger_schemas.operations.public import Api

_HANDLERS: list[type[handlers.BundleHandler]] = [
    handlers.ComparisonsHandler,
    handlers.DecisionsHandler,
    handlers.PassesHandler,
    handlers.ReportsHandler,
    handlers.RunsHandler,
    releases.GatesHandler,
]


class BundleApi(Api):
    """The API over these bundles. `references` has what a suggested command calls a run, if not by its id."""

    def __init__(self, bundles: Sequence[OpenBundle], references: Mapping[str, str] | None = None) -> None:
        super().__init__(self._call)
        self._resources = ExitStack()
        self.bundles = BundleSet(bundles, references or {}, self._resources)
        self._handlers = {handler.group: handler(self.bundles, self) for handler in _HANDLERS}

    def close(self) -> None:
        """Removes its temporary tables."""
        self._resources.close()

    def _call(self, operation: Operation, arguments: Arguments) -> Any:
        method = getattr(self._handlers.get(operation.group), operation.function.__name__, None)
        if method is None:
            raise not_in_bundle(f"`{operation.name}` needs a ledger; `evalledger publish` adds a bundle to one")
        return method(**checked_arguments(operation, arguments))
