"""`client.log`."""

from evalledger._client.asking import Group, once, segment, valid
from evalledger_host.remote.transport import Call
from evalledger_schemas.access import KeyRotation, LedgerKeys
from evalledger_schemas.api import MAX_PAGE_ITEMS, ConsistencyProof, LogEntry, LogPosition, Page
from evalledger_schemas.base import RotatingKey
from evalledger_schemas.bundle import TrustFile


class Log(Group):
    """It gives what the server says. `evalledger audit` checks it."""

    def _text(self, path: str) -> str:
        return self._read(Call("GET", f"/api/v1/log/{path}")).decode(errors="replace")

    def checkpoint(self) -> str:
        return self._text("checkpoint")

    def entries(self, *, limit: int = MAX_PAGE_ITEMS, cursor: str | None = None) -> Page[LogEntry]:
        call = Call("GET", "/api/v1/log/entries", query={"limit": limit, "cursor": cursor})
        return self._ask(Page[LogEntry], call)

    def inclusion_proof(self, index: int) -> str:
        return self._text(f"entries/{index:d}/proof")

    def consistency_proof(self, old_size: int, new_size: int) -> ConsistencyProof:
        call = Call("GET", "/api/v1/log/consistency", query={"old": old_size, "new": new_size})
        return self._ask(ConsistencyProof, call)

    def workflow(self, digest: str) -> bytes:
        return self._read(Call("GET", f"/api/v1/log/workflows/{segment(digest, 'workflow')}"))

    def trust(self) -> TrustFile:
        return self._ask(TrustFile, Call("GET", "/api/v1/log/trust"))

    def keys(self) -> LedgerKeys:
        return self._ask(LedgerKeys, Call("GET", "/api/v1/log/keys"))

    def rotate(self, role: RotatingKey, *, idempotency_key: str | None = None) -> LedgerKeys:
        call = Call("POST", "/api/v1/log/keys/rotate", valid(KeyRotation, role=role), headers=once(idempotency_key))
        return self._ask(LedgerKeys, call)

    def rebuild(self) -> LogPosition:
        return self._ask(LogPosition, Call("POST", "/api/v1/log/rebuild", seconds=86_400))
