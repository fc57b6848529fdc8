"""The log, its checkpoints and its proofs."""

from typing import Annotated

from fastapi import Path, Query, Response

from evalledger_api.public.guard import Client, IdempotencyKey, Limit, NumberCursor, client_router, needs
from evalledger_api.web.guard import gives
from evalledger_kernel.permissions import ADMINISTER, READ_LOG
from evalledger_schemas.access import KeyRotation, LedgerKeys
from evalledger_schemas.api import MAX_PAGE_ITEMS, ConsistencyProof, LogEntry, LogPosition, Page
from evalledger_schemas.base import MAX_SAFE_INTEGER, Digest
from evalledger_schemas.bundle import TrustFile

router = client_router("log")

Size = Annotated[int, Query(ge=1, le=MAX_SAFE_INTEGER)]


@router.get("/log/checkpoint", openapi_extra=needs(READ_LOG), **gives("text/plain"))
def get_checkpoint(client: Client) -> Response:
    """A C2SP checkpoint that covers every event acknowledged before the request."""
    return Response(client.log.checkpoint(), media_type="text/plain")


@router.get("/log/entries", openapi_extra=needs(READ_LOG))
def list_entries(client: Client, limit: Limit = MAX_PAGE_ITEMS, cursor: NumberCursor = None) -> Page[LogEntry]:
    """The tree's leaves in order. Any index serves as a cursor. A page ends early at 8 MiB."""
    return client.log.entries(limit=limit, cursor=cursor)


@router.get("/log/entries/{index}/proof", openapi_extra=needs(READ_LOG), **gives("text/plain"))
def get_inclusion_proof(index: Annotated[int, Path(ge=0, le=MAX_SAFE_INTEGER)], client: Client) -> Response:
    """A C2SP tlog-proof, under the latest checkpoint."""
    return Response(client.log.inclusion_proof(index), media_type="text/plain")


@router.get("/log/consistency", openapi_extra=needs(READ_LOG))
def get_consistency_proof(old: Size, new: Size, client: Client) -> ConsistencyProof:
    """That the log at one size extends the log at another."""
    return client.log.consistency_proof(old, new)


@router.get("/log/workflows/{digest}", openapi_extra=needs(READ_LOG), **gives("application/json"))
def get_workflow_bytes(digest: Digest, client: Client) -> Response:
    """The exact bytes of a workflow version, which replaying its decisions takes."""
    return Response(client.log.workflow(digest), media_type="application/json")


@router.get("/log/trust", openapi_extra=needs(READ_LOG))
def get_trust_file(client: Client) -> TrustFile:
    return client.log.trust()


@router.get("/log/keys", openapi_extra=needs(READ_LOG))
def get_ledger_keys(client: Client) -> LedgerKeys:
    return client.log.keys()


@router.post("/log/keys/rotate", openapi_extra=needs(ADMINISTER))
def rotate_ledger_key(asked: KeyRotation, client: Client, key: IdempotencyKey = None) -> LedgerKeys:
    """The server makes a new key for this team, and the outgoing key hands over to it."""
    return client.log.rotate(asked.role, idempotency_key=key)


@router.post("/log/rebuild", openapi_extra=needs(ADMINISTER))
def rebuild(client: Client) -> LogPosition:
    """Makes the team's read models, stream heads and queue again from its log."""
    return client.log.rebuild()
