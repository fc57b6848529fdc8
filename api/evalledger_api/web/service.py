"""The state that a server's routes share: the ledger, the limits and the metrics."""

from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from fastapi import Request

from evalledger_api.operations.ledger import Ledger
from evalledger_api.web.limits import RateLimit
from evalledger_api.web.monitoring import Metrics


@dataclass
class Service:
    """The ledger, limits and metrics of one server process.

    Uploads are written to unnamed files in `spool`. Without an `ingest_url`, hosts are sent to `ingest_port`.
    """

    ledger: Ledger
    spool: Path
    max_upload_bytes: int
    client_rate: RateLimit
    host_rate: RateLimit
    max_uploads: int
    tokenless_rate: float
    ingest_url: str | None
    ingest_port: int
    draining: Event = field(default_factory=Event)
    metrics: Metrics = field(default_factory=Metrics)


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
