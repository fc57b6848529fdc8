"""A default `serve`, on its embedded database with fsync on, over loopback. Every check of admission is on."""

import json
import os
import statistics
import subprocess
import time
from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import httpx2
from nacl.signing import VerifyKey

from benchmarks.measuring import EVALLEDGER, measure, report
from evalledger import Client
from evalledger._local.home import now
from evalledger_host.recording.recorder import Host, Recorder, new_run_id
from evalledger_host.remote.client import HostClient
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import run_owner
from evalledger_kernel.events.envelope import PAYLOAD_TYPE, signed_bytes
from evalledger_kernel.events.keys import Signer
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.events import MeasurementsProjected, ResultAccepted
from evalledger_schemas.policy import every_case_passes
from evalledger_schemas.rows import Row, SavedAnswer, Score
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite, WorkflowVersion

BATCH = 100
HOSTS = 4
EVENTS_A_ROUND = 12_000
ROUNDS = 5

SIGNER = Signer(os.urandom(32))
SUITE = PinnedSuite(runner=PinnedRunner(framework="inspect", version="1", entry="task.py"))
WORKFLOW = PinnedWorkflow.of(WorkflowVersion(format=1, suite=SUITE, policy=every_case_passes()))
_ANSWER = SavedAnswer(
    format=1,
    salt="",
    label="case",
    variant="",
    input="question",
    output="",
    expected_output=None,
    metadata=None,
    score_names={},
    detail=None,
)


@contextmanager
def serving(home: Path, *parts: str) -> Iterator[tuple[Client, dict[str, Any]]]:
    """Yields the administrator's client, and what `serve` said of itself."""
    command = [*EVALLEDGER, "serve", "--port", "0", "--internal-port", "0", "--json"]
    command += [word for part in parts for word in ("--only", part)]
    variables = os.environ | {"EVALLEDGER_HOME": str(home)}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.stdout
            data = json.loads(process.stdout.readline())["data"]
            with Client(data["url"], Path(data["tokenFile"]).read_text()) as client:
                client.hosts.enrol(SIGNER.public_key, "developer")
                yield client, data
        finally:
            process.terminate()


class Held(HostClient):
    """Uploads content at once, and keeps the events back, to be sent on the clock."""

    def __init__(self, url: str) -> None:
        super().__init__(url, "default", SIGNER)
        self.lines: list[bytes] = []

    def append(self, lines: Sequence[bytes]) -> None:
        self.lines += lines

    def send(self, lines: Sequence[bytes]) -> None:
        for start in range(0, len(lines), BATCH):
            super().append(lines[start : start + BATCH])


def _row(number: int, answer: bytes, passed: bool) -> Row:
    return Row(
        case=f"sha256:{number:064x}",
        variant=digest(b"variant"),
        definition=digest(b"%d" % number),
        twin=1,
        trial=1,
        index=number,
        outcome="passed" if passed else "failed",
        scores={"accuracy": Score(value=str(int(passed)), passed=passed)},
        input_tokens=120,
        output_tokens=30,
        latency_ms=250,
        cost_usd="0.0004",
        cost_complete=True,
        cached=False,
        answer=digest(answer),
    )


def signed_run(host: Held, rows: int, rows_an_event: int, failing: int = 0) -> str:
    """Each row has an answer of its own in the content store, which admission looks for. `failing` is out of ten."""
    recorder = Recorder(Host(SIGNER, "default", "developer", now, print), host, run := new_run_id(), WORKFLOW)
    recorder.open(WORKFLOW.opening("benchmark", None, None))
    recorder.start_attempt("1", "sandbox", "in_process")
    recorder.commit_document("result", b"a native result")
    recorder.end_attempt(None)
    recorder.record(ResultAccepted(attempt=1, reader_version=1, rows=rows, planned=rows, trials=1, variants=1))
    answers = [_ANSWER.but(output=f"answer {number}").model_dump_json().encode() for number in range(rows)]
    host.put(run_owner(run), answers)
    for start in range(0, rows, rows_an_event):
        numbers = range(start, min(rows, start + rows_an_event))
        recorder.record(
            MeasurementsProjected(rows=[_row(number, answers[number], number % 10 >= failing) for number in numbers])
        )
    recorder.decide_and_seal()
    return run


def _signature_rate(lines: Sequence[bytes]) -> float:
    """libsodium alone, on one core, over the same events."""
    key, envelopes = VerifyKey(b64decode(SIGNER.public_key)), map(json.loads, lines)
    signed = [
        (signed_bytes(PAYLOAD_TYPE, b64decode(envelope["payload"])), b64decode(envelope["signatures"][0]["sig"]))
        for envelope in envelopes
    ]
    start = time.perf_counter()
    for message, signature in signed:
        key.verify(message, signature)
    return len(signed) / (time.perf_counter() - start)


def _round(client: Client, url: str, count: int) -> tuple[float, float]:
    """Events a second up to the last result's receipt, and signatures a second. The decisions follow, off the clock."""
    hosts = [Held(url) for _ in range(count)]
    runs = [signed_run(host, EVENTS_A_ROUND // count, 1) for host in hosts]
    sample = [line for host in hosts for line in host.lines][::2]
    before = _signature_rate(sample)
    with ThreadPoolExecutor(count) as pool:
        start = time.perf_counter()
        list(pool.map(lambda host: host.send(host.lines[:-2]), hosts))
        seconds = time.perf_counter() - start
    for host, run in zip(hosts, runs, strict=True):
        with closing(host):
            host.send(host.lines[-2:])
        if (view := client.runs.get(run)).gate.verdict != "pass" or view.counts.passed != EVENTS_A_ROUND // count:
            raise SystemExit(f"wrong result: {view}")
    return sum(len(host.lines) - 2 for host in hosts) / seconds, statistics.mean([before, _signature_rate(sample)])


def append_rate(scratch: Path) -> bool:
    """The target is for the server. One host alone waits for each commit, and is shown beside it."""
    shares, details = {}, {}
    with serving(scratch / "append") as (client, server):
        url = server["internalUrl"]
        for count in (HOSTS, 1):
            rounds = [_round(client, url, count) for _ in range(ROUNDS)]
            events, signatures = (statistics.median(rates) for rates in zip(*rounds, strict=True))
            shares[count], details[count] = events / signatures, f"{events:,.0f} / {signatures:,.0f} a second"
    detail = f"{details[HOSTS]}; from one host {shares[1]:.2f}, {details[1]}"
    return report(f"events from {HOSTS} hosts / signatures on one core", shares[HOSTS], 0.25, detail, at_least=True)


def summary_time(scratch: Path) -> bool:
    with serving(scratch / "summary") as (client, server):
        url = server["internalUrl"]
        times: dict[str, list[float]] = {}
        for rows in (1_000, 100_000):
            with closing(Held(url)) as host:
                times[run := signed_run(host, rows, 50)] = []
                host.send(host.lines)
            if client.runs.get(run).counts.passed != rows:
                raise SystemExit(f"wrong count for {rows} rows")
        for _ in range(300):
            for run, taken in times.items():
                start = time.perf_counter()
                client.runs.get(run)
                taken.append(time.perf_counter() - start)
    small, large = map(statistics.median, times.values())
    return report(
        "summary of 100,000 rows / of 1,000", large / small, 1.1, f"{large * 1e3:.2f} ms / {small * 1e3:.2f} ms"
    )


def audit_memory(scratch: Path) -> bool:
    peaks, runs = [], 0
    with serving(scratch / "audited") as (client, server), closing(Held(server["internalUrl"])) as host:
        variables = {"EVALLEDGER_SERVER": server["url"], "EVALLEDGER_TOKEN": Path(server["tokenFile"]).read_text()}
        for due in (100, 1_000):
            while runs < due:
                signed_run(host, 50, 1)
                runs += 1
            host.send(host.lines)
            host.lines.clear()
            audit = measure([*EVALLEDGER, "audit", "--json"], variables | {"EVALLEDGER_HOME": "auditor"}, scratch)
            if json.loads(audit.output)["data"]["decisions"] != len(client.runs.page(limit=due).items):
                raise SystemExit(f"wrong audit: {audit.output}")
            peaks.append(audit.peak_megabytes)
    return report(
        "memory of an audit of 1,000 runs / of 100", peaks[1] / peaks[0], 1.2, f"{peaks[1]:.0f} MB / {peaks[0]:.0f} MB"
    )


_HANGING_TASK = """
import os, pathlib, signal, time
from inspect_ai import task
signal.signal(signal.SIGINT, lambda *_: os._exit(1))
pathlib.Path("/out/waiting").touch()
time.sleep(600)
@task
def hanging(): ...
"""
_HANGING_WORKFLOW = (
    "name: hanging\nrunner: {framework: inspect, version: 0.3.298, entry: task.py, args: [--model, none]}\n"
)


def _seconds_until(condition: Callable[[], bool]) -> float:
    start = time.perf_counter()
    while not condition():
        if time.perf_counter() - start > 120:
            raise SystemExit("it never happened")
        time.sleep(0.01)
    return time.perf_counter() - start


def delays(scratch: Path) -> bool:
    """The two promises that are made in seconds, each at its worst of several tries."""
    (suite := scratch / "hanging").mkdir()
    (suite / "task.py").write_text(_HANGING_TASK)
    (suite / "evalledger.yaml").write_text(_HANGING_WORKFLOW)
    signed, cancelled = [], []
    with serving(home := scratch / "delays") as (client, server), httpx2.Client(base_url=server["url"]) as http:
        for _ in range(ROUNDS):
            run = client.submit(suite).run_id
            _seconds_until(lambda: any(home.glob("work/*/*/writable/out/waiting")))
            client.runs.cancel(run)
            cancelled.append(_seconds_until(lambda: not any(home.glob("work/*/*/writable/out/waiting"))))
            for _ in range(4):
                client.tokens.create("admin")
                signed.append(_seconds_until(lambda: "checkpoint_lag_teams 0.0" in http.get("/metrics").text))
    met = report("seconds from an append to its checkpoint", max(signed), 1, f"worst of {len(signed)}")
    return report("seconds from a cancellation to the seal", max(cancelled), 2, f"worst of {len(cancelled)}") and met
