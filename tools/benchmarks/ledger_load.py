"""Starts a server to measure, and loads it with runs that are signed before the timing starts."""

import json
import os
import subprocess
import time
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import psycopg
from nacl.signing import VerifyKey
from psycopg.conninfo import make_conninfo

from benchmarks.http_client import Connection, Request, send_concurrently
from benchmarks.measurement import EVALLEDGER, seconds_until_ready
from benchmarks.synthetic_results import NO_READER, VARIANTS, WORKFLOW, grouped_result, plain_result, row
from evalledger import Client
from evalledger._home import now
from evalledger_host.recording.recorder import Recorder, SigningHost, new_run_id
from evalledger_host.remote.client import HostClient, host_token
from evalledger_ingestion.embedded.server import embedded_postgres
from evalledger_ingestion.store.database import Database
from evalledger_kernel.content import run_owner
from evalledger_kernel.events.envelope import PAYLOAD_TYPE, EventAuthor, signed_bytes
from evalledger_kernel.events.keys import Signer
from evalledger_schemas.events import MeasurementsProjected, ResultAccepted

BATCH = 100
SIGNER = Signer(os.urandom(32))


@contextmanager
def running_server(home: Path, *parts: str, database: str = "") -> Iterator[tuple[Client, dict[str, Any]]]:
    """Runs `evalledger serve`, and yields the administrator's client and the data that the command printed."""
    if database:
        Database(database).close()
    start = time.perf_counter()
    command = [*EVALLEDGER, "serve", "--port", "0", "--internal-port", "0", "--rate-limit", "100000", "--json"]
    command += [word for part in parts for word in ("--only", part)]
    variables = os.environ | {"EVALLEDGER_HOME": str(home), "EVALLEDGER_DATABASE_URL": database}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.stdout
            data = json.loads(process.stdout.readline())["data"] | {"pid": process.pid}
            data["startedIn"] = seconds_until_ready(data["url"], "/readyz", start)
            with Client(data["url"], Path(data["tokenFile"]).read_text()) as client:
                client.hosts.enrol(SIGNER.public_key, "developer")
                yield client, data
        finally:
            process.terminate()


class BufferingClient(HostClient):
    """A host's client that uploads content at once but buffers events, so that sending them can be timed alone."""

    def __init__(self, url: str) -> None:
        super().__init__(url, "default", SIGNER)
        self.lines: list[bytes] = []

    def append(self, lines: Sequence[bytes]) -> None:
        self.lines += lines

    def send(self, lines: Sequence[bytes]) -> None:
        for start in range(0, len(lines), BATCH):
            super().append(lines[start : start + BATCH])


def append_requests(client: Client, lines: Sequence[bytes], size: int) -> list[Request]:
    """Returns the requests that append the lines, `size` at a time. Their token lasts five minutes."""
    token = host_token(SIGNER, "default", client.log.keys().origin, int(time.time()) + 300)
    bodies = (b"\n".join(lines[start : start + size]) + b"\n" for start in range(0, len(lines), size))
    return [Request("POST", "/ingest/v1/events", body, {"Authorization": f"Bearer {token}"}) for body in bodies]


def signed_run(host: BufferingClient, rows: int, rows_an_event: int, failing: int = 0, is_grouped: bool = False) -> str:
    """Signs a whole run into the host's buffer, and returns its id.

    `failing` rows out of every ten fail. Each row has its own answer in the content store, which admission looks for.
    If it `is_grouped`, the rows have variants and categories.
    """
    run = new_run_id()
    recorder = Recorder(SigningHost(SIGNER, "default", "developer", now, print), host, run, WORKFLOW)
    recorder.open(WORKFLOW.opening("benchmark", None, None))
    recorder.start_attempt("1", "sandbox", "in_process")
    recorder.commit_document("result", b"a native result")
    recorder.end_attempt(None)
    result, variants = (grouped_result, VARIANTS) if is_grouped else (plain_result, 1)
    recorder.record(
        ResultAccepted(attempt=1, reader_version=NO_READER, rows=rows, planned=rows, trials=1, variants=variants)
    )
    results = [result(number, number % 10 >= failing) for number in range(rows)]
    host.put(run_owner(run), [answer for _, answer in results])
    for start in range(0, rows, rows_an_event):
        recorder.record(
            MeasurementsProjected(rows=[measured for measured, _ in results[start : start + rows_an_event]])
        )
    recorder.decide_and_seal()
    return run


@cache
def _signatures() -> list[tuple[bytes, bytes]]:
    """Returns sample events of one result each, as pairs of signed bytes and signature."""
    body = MeasurementsProjected(rows=[row(1, b"", passed=True)])
    author = EventAuthor(SIGNER, "default", f"run/{'0' * 32}", "0" * 32, WORKFLOW.digest)
    head = None
    signed = []
    for _ in range(2_000):
        event = author.sign(body, head, now())
        head = event.head
        envelope = json.loads(event.line)
        payload, signature = envelope["payload"], envelope["signatures"][0]["sig"]
        signed.append((signed_bytes(PAYLOAD_TYPE, b64decode(payload)), b64decode(signature)))
    return signed


def signature_rate() -> float:
    """Returns how many event signatures libsodium alone verifies in a second, on one core."""
    key = VerifyKey(b64decode(SIGNER.public_key))
    signed = _signatures()
    start = time.process_time()
    for message, signature in signed:
        key.verify(message, signature)
    return len(signed) / (time.process_time() - start)


def results_a_second(client: Client, url: str, results: int, size: int) -> float:
    """Returns how many events of one result each the server takes in a second, when they are sent `size` at a time.

    The timing stops once a read shows every result. The run's decision is sent afterwards.
    """
    with closing(BufferingClient(url)) as host:
        run = signed_run(host, results, 1)
        host.send(host.lines[: -results - 2])
        requests = append_requests(client, host.lines[-results - 2 : -2], size)
        client.runs.get(run)
        start = time.perf_counter()
        send_concurrently(url, [requests])
        shown = client.runs.get(run).counts.passed
        seconds = time.perf_counter() - start
        host.send(host.lines[-2:])
    view = client.runs.get(run)
    if view.gate.verdict != "pass" or shown != results:
        raise SystemExit(f"wrong result, with {shown} rows shown: {view}")
    return results / seconds


def summary_reader(client: Client, server: Mapping[str, Any], rows: int) -> Callable[[], object]:
    """Records a run, and returns a function that reads its summary."""
    with closing(BufferingClient(server["internalUrl"])) as host:
        run = signed_run(host, rows, 50)
        host.send(host.lines)
    token = Path(server["tokenFile"]).read_text().strip()
    request = Request("GET", f"/api/v1/runs/{run}", None, {"Authorization": f"Bearer {token}"})
    connection = Connection(server["url"])
    if json.loads(connection.send(request))["counts"]["passed"] != rows:
        raise SystemExit(f"wrong count for {rows} rows")
    return lambda: connection.send(request)


@contextmanager
def databases(folder: Path, *names: str) -> Iterator[list[str]]:
    """Yields the URLs of empty databases, in one PostgreSQL with fsync and synchronous commits on."""
    with embedded_postgres(folder) as url, psycopg.connect(url, autocommit=True) as connection:
        if [connection.execute(f"SHOW {name}").fetchone() for name in ("fsync", "synchronous_commit")] != [("on",)] * 2:
            raise SystemExit("commits are not durable")
        for name in names:
            connection.execute(f"CREATE DATABASE {name}")
        yield [make_conninfo(url, dbname=name) for name in names]
