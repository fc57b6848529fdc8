"""The HTTP client with which a host reaches a server's internal listener."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache, partial
from typing import Any, BinaryIO, cast

from evalledger_host.files import blocks_of, spool_to_file
from evalledger_host.remote.operations import HttpSender, http_request
from evalledger_host.remote.transport import Transport
from evalledger_kernel.archive import ArchiveMember, archive_name, write_archive
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import run_owner
from evalledger_kernel.events.keys import Signer
from evalledger_schemas.api import MAX_BATCH_BYTES, MAX_BATCH_EVENTS, HostClaims
from evalledger_schemas.bundle import SUITE_FOLDER
from evalledger_schemas.events import Receipt
from evalledger_schemas.operations.declaration import operation_of
from evalledger_schemas.operations.host import AudienceApi, HostApi

# A host holds results that were paid for, so it waits longer than a client does.
_RETRY_SECONDS = 300


def host_token(signer: Signer, team: str, audience: str, expires: int) -> str:
    """Returns a JWT, signed with the host's key, that one team of one ledger accepts until `expires`."""
    from jwt import PyJWS  # It is slow to load, and most commands that use a server need no host's token.
    from jwt.algorithms import OKPAlgorithm

    class SignerAlgorithm(OKPAlgorithm):
        """EdDSA with a `Signer` as the key, since a signer does not give out its private key."""

        def prepare_key(self, key: Any) -> Any:
            return key

    encoder = PyJWS(algorithms=[])
    encoder.register_algorithm("EdDSA", SignerAlgorithm())
    claims = HostClaims(iss=signer.key_id, sub=team, aud=audience, exp=expires)
    return encoder.encode(claims.model_dump_json().encode(), cast(Any, signer), "EdDSA")


def _batches(lines: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Splits events into batches that are within the server's limits."""
    batch: list[bytes] = []
    size = 0
    for line in lines:
        if batch and (len(batch) == MAX_BATCH_EVENTS or size + len(line) >= MAX_BATCH_BYTES):
            yield batch
            batch = []
            size = 0
        batch.append(line)
        size += len(line) + 1
    if batch:
        yield batch


class HostClient(HostApi):
    """A host's operations over HTTP. Its tokens are good only for the ledger that first answered at `url`."""

    def __init__(self, url: str, team: str, signer: Signer) -> None:
        with closing(Transport(url, None, _RETRY_SECONDS)) as tokenless:
            audience = AudienceApi(HttpSender(tokenless).send_unchecked).audience(team)
        # A new token each minute, good for two or three.
        expiring_at = lru_cache(maxsize=1)(partial(host_token, signer, team, audience))
        self._transport = Transport(url, lambda: expiring_at(int(time.time()) // 60 * 60 + 180), _RETRY_SECONDS)
        super().__init__(HttpSender(self._transport).send_unchecked)

    def close(self) -> None:
        self._transport.close()

    def admit(self, lines: Sequence[bytes]) -> list[Receipt]:
        receipts = []
        for batch in _batches(lines):
            receipts += super().admit(batch)
        return receipts

    def append(self, lines: Sequence[bytes]) -> None:
        """Sends the same requests as `admit`, and saves the time of parsing their receipts."""
        for batch in _batches(lines):
            self._transport.read(http_request(operation_of(HostApi.admit), {"lines": batch}))

    def _upload(self, owner: str, members: Iterable[ArchiveMember]) -> None:
        with spool_to_file(write_archive(members)) as archive:
            self.put_archive(owner.removeprefix(run_owner("")), archive)

    def put(self, owner: str, documents: Sequence[bytes]) -> None:
        if not owner.startswith(run_owner("")):
            for document in documents:
                self.put_workflow(document)
        elif documents:
            named = {archive_name(SUITE_FOLDER, digest(document)): document for document in documents}
            self._upload(owner, (ArchiveMember.of(name, document) for name, document in named.items()))

    def put_file(self, owner: str, digest: str, source: BinaryIO) -> None:
        size = source.seek(0, 2)
        source.seek(0)
        self._upload(owner, [ArchiveMember(archive_name(SUITE_FOLDER, digest), size, blocks_of(source))])
