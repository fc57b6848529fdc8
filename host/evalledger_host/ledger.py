"""All that a host knows of the ledger: in its own process, over HTTP or, for recording alone, a bundle on disk."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO, Protocol

from evalledger_schemas.api import Claim, ClaimRequest, Lease
from evalledger_schemas.base import HostScope


class Ledger(Protocol):
    """What a call was given outlives the process once it returns; a bundle's, once the bundle is finished."""

    def put(self, owner: str, documents: Sequence[bytes]) -> None: ...

    def put_file(self, owner: str, digest: str, source: BinaryIO) -> None: ...

    def append(self, lines: Sequence[bytes]) -> None: ...


class Dispatch(Ledger, Protocol):
    """A live ledger, which also hands out work. The last three give a file's blocks, for an assigned run only."""

    def scope(self) -> HostScope: ...

    def earlier_import(self, import_key: str) -> str | None:
        """This host's own sealed run of those files and settings."""

    def claim(self, asked: ClaimRequest) -> Claim | None: ...

    def renew(self, run: str, lease: str) -> Lease: ...

    def release(self, run: str, lease: str) -> None: ...

    def events(self, run: str) -> Iterator[bytes]: ...

    def suite(self, run: str) -> Iterator[bytes]: ...

    def content(self, run: str, digest: str) -> Iterator[bytes]: ...
