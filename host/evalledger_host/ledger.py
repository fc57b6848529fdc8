"""All that a host knows of the ledger. The embedded ledger and a bundle on disk both stand behind it."""

from collections.abc import Sequence
from typing import BinaryIO, Protocol


class Ledger(Protocol):
    """What a call was given outlives the process once it returns; a bundle's, once the bundle is finished."""

    def put(self, owner: str, documents: Sequence[bytes]) -> None: ...

    def put_file(self, owner: str, digest: str, source: BinaryIO) -> None: ...

    def append(self, lines: Sequence[bytes]) -> None: ...
