"""A host's side of the internal listener."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache, partial
from typing import Any, BinaryIO, cast

from evalledger_host.files import blocks_of, spooled
from evalledger_host.remote.grading import GradingClient
from evalledger_host.remote.transport import Call, Transport
from evalledger_kernel.archive import Member, name_in, write_archive
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import run_owner
from evalledger_kernel.events.envelope import MAX_BATCH_BYTES, MAX_BATCH_EVENTS
from evalledger_kernel.events.keys import Signer
from evalledger_schemas.api import (
    Audience,
    Claim,
    Claimed,
    ClaimRequest,
    EarlierImport,
    Enrolment,
    HostClaims,
    Lease,
    Receipts,
)
from evalledger_schemas.base import HostScope
from evalledger_schemas.bundle import SUITE_FOLDER
from evalledger_schemas.events import Receipt
from evalledger_schemas.grading import Reports, WorkClaim, WorkClaimed, WorkClaimRequest

# A host holds results that were paid for, so it waits longer than a client does.
PATIENCE_SECONDS = 300
_QUICK_SECONDS = 5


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


def _appending(batch: bytes) -> Call:
    return Call("POST", "/ingest/v1/events", batch, headers={"Content-Type": "application/jsonl"})


def _batches(lines: Iterable[bytes]) -> Iterator[bytes]:
    batch, count = bytearray(), 0
    for line in lines:
        if count == MAX_BATCH_EVENTS or len(batch) + len(line) >= MAX_BATCH_BYTES:
            yield bytes(batch)
            batch, count = bytearray(), 0
        batch += line + b"\n"
        count += 1
    if batch:
        yield bytes(batch)


class HostClient:
    """It is for the ledger that first answered at `url`: its tokens are good for no other."""

    def __init__(self, url: str, team: str, signer: Signer) -> None:
        with closing(Transport(url, None, PATIENCE_SECONDS)) as stranger:
            audience = stranger.ask(Audience, Call("GET", "/ingest/v1/audience", query={"team": team})).audience
        # A new token each minute, good for two or three.
        expiring_at = lru_cache(maxsize=1)(partial(host_token, signer, team, audience))
        self._transport = Transport(url, lambda: expiring_at(int(time.time()) // 60 * 60 + 180), PATIENCE_SECONDS)
        self.grading = GradingClient(self._transport)

    def close(self) -> None:
        self._transport.close()

    def scope(self) -> HostScope:
        return self._transport.ask(Enrolment, Call("GET", "/ingest/v1/enrolment")).scope

    def append(self, lines: Sequence[bytes]) -> None:
        for batch in _batches(lines):
            self._transport.read(_appending(batch))

    def admit(self, lines: Sequence[bytes]) -> list[Receipt]:
        """As `append`, for a caller that keeps the receipts."""
        return [one for batch in _batches(lines) for one in self._transport.ask(Receipts, _appending(batch)).receipts]

    def _upload(self, owner: str, members: Iterable[Member]) -> None:
        with spooled(write_archive(members)) as archive:
            self._transport.read(Call("POST", f"/ingest/v1/runs/{owner.removeprefix(run_owner(''))}/content", archive))

    def put(self, owner: str, documents: Sequence[bytes]) -> None:
        if not owner.startswith(run_owner("")):
            for document in documents:
                self._transport.read(Call("POST", "/ingest/v1/workflows", document))
        elif named := {name_in(SUITE_FOLDER, digest(document)): document for document in documents}:
            self._upload(owner, (Member.of(name, document) for name, document in named.items()))

    def put_file(self, owner: str, digest: str, source: BinaryIO) -> None:
        size = source.seek(0, 2)
        source.seek(0)
        self._upload(owner, [Member(name_in(SUITE_FOLDER, digest), size, blocks_of(source))])

    def earlier_import(self, import_key: str) -> str | None:
        return self._transport.ask(EarlierImport, Call("GET", f"/ingest/v1/imports/{import_key}")).run

    def claim(self, asked: ClaimRequest) -> Claim | None:
        return self._transport.ask(Claimed, Call("POST", "/ingest/v1/claims", asked, seconds=30, patience=2)).claim

    def claim_work(self, asked: WorkClaimRequest) -> WorkClaim | None:
        call = Call("POST", "/ingest/v1/work/claims", asked, seconds=30, patience=2)
        return self._transport.ask(WorkClaimed, call).claim

    def report(self, found: Reports) -> None:
        self._transport.read(Call("POST", "/ingest/v1/reports", found, seconds=30, patience=2))

    def renew(self, run: str, lease: str) -> Lease:
        call = Call("PUT", f"/ingest/v1/runs/{run}/leases/{lease}", seconds=_QUICK_SECONDS, patience=0)
        return self._transport.ask(Lease, call)

    def release(self, run: str, lease: str) -> None:
        self._transport.read(
            Call("DELETE", f"/ingest/v1/runs/{run}/leases/{lease}", seconds=_QUICK_SECONDS, patience=0)
        )

    def events(self, run: str) -> Iterator[bytes]:
        return self._transport.download(Call("GET", f"/ingest/v1/runs/{run}/events"))

    def suite(self, run: str) -> Iterator[bytes]:
        return self._transport.download(Call("GET", f"/ingest/v1/runs/{run}/suite"))

    def content(self, run: str, digest: str) -> Iterator[bytes]:
        return self._transport.download(Call("GET", f"/ingest/v1/runs/{run}/content/{digest}"))
