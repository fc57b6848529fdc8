"""Benchmarks a worker's grading pass against a bare MCP client.

Both call the same 50 ms tool, and start-up is not counted.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mcp

from benchmarks.ledger_load import running_server
from benchmarks.measurement import EVALLEDGER, CommandResult, measure, report
from evalledger import Client
from evalledger_host.keyfiles import load_or_create_signer

ANSWERS = 2_000
AT_ONCE = 32
ROUNDS = 3
PLAN = {"enrichment": {"evaluatorId": "one", "version": 1}}


async def _time_bare_client(url: str) -> float:
    """Returns the seconds that a bare MCP client takes to call the tool once for each answer."""
    start = time.perf_counter()
    left = iter(range(ANSWERS))
    async with mcp.Client(url) as client:

        async def work() -> None:
            for number in left:
                assert (await client.call_tool("check", {"answer": f"answer {number}"})).structured_content

        await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    return time.perf_counter() - start


def _check_graded(counts: Any, cost: str, answers: int) -> None:
    if (counts["scored"], float(cost)) != (answers, answers / 1_000):
        raise SystemExit(f"not every answer was scored and paid for: {counts}, ${cost}")


def _time_grading_pass(client: Client) -> float:
    """Returns the seconds from requesting a grading pass until the projections show it as completed."""
    start = time.perf_counter()
    view = client.passes.request(client.runs.get("latest").run_id, {"plan": PLAN})
    while not view.closed:
        time.sleep(0.5)
        view = client.passes.get(view.pass_id)
    _check_graded(dict(view.counts), view.cost.known_usd, ANSWERS)
    return time.perf_counter() - start


class GradingHome:
    """A home that is set up to grade answers with the benchmark's tool."""

    def __init__(self, folder: Path, url: str) -> None:
        self._folder = folder
        folder.mkdir(mode=0o700)
        connector: dict[str, Any] = {"url": url}
        config = {"connectors": {"kb": connector}, "capture": "full", "concurrency": AT_ONCE}
        self._write("config.yaml", config)
        pinned = self._data("tools", "discover")["tools"][0]["schemaHash"]
        connector["tools"] = {"check": {"schemaHash": pinned, "classification": "data", "feeUsd": "0.001"}}
        self._write("config.yaml", config)
        self._data("tools", "allow", "kb/check")
        arguments = {"answer": {"fromPointer": "/output"}}
        validator = {"toolResourceId": "tool:kb/check", "schemaHash": pinned, "arguments": arguments}
        self._write("one.json", {"id": "one", "score": {"name": "one", "type": "boolean"}, "toolValidator": validator})
        self._data("evaluator", "import", "one.json")
        self._write("plan.json", PLAN)

    def _write(self, name: str, document: Any) -> None:
        (self._folder / name).write_text(json.dumps(document), encoding="utf-8")

    def _measure(self, *arguments: str, exit_code: int = 0) -> CommandResult:
        return measure(
            [*EVALLEDGER, *arguments, "--json"], {"EVALLEDGER_HOME": str(self._folder)}, self._folder, exit_code
        )

    def _data(self, *arguments: str) -> Any:
        return json.loads(self._measure(*arguments).output)["data"]

    def import_answers(self, answers: int) -> None:
        """Imports a run with that many answers."""
        lines = (json.dumps({"input": f"question {number}", "output": f"answer {number}"}) for number in range(answers))
        (self._folder / "answers.jsonl").write_text("\n".join(lines), encoding="utf-8")
        self._measure("import", "answers.jsonl", exit_code=3)
        self._answers = answers

    def grade(self) -> CommandResult:
        """Grades the latest run with a local `grade`, and returns the command's time and memory."""
        measured = self._measure("grade", "latest", "--plan", "plan.json")
        data = json.loads(measured.output)["data"]
        _check_graded(data["counts"], data["cost"]["knownUsd"], self._answers)
        return measured


def _rates(folder: Path, url: str) -> tuple[float, float]:
    """Returns the answers a second of a worker and of a bare client.

    The worker is a separate process that uses HTTP.
    """
    with running_server(folder, "public", "internal", "projector", "checkpointer") as (client, data):
        client.hosts.enrol(load_or_create_signer(folder / "worker" / "keys" / "host.pem").public_key, "managed")
        variables = os.environ | {"EVALLEDGER_HOME": str(folder / "worker"), "EVALLEDGER_SERVER": data["url"]}
        command = [*EVALLEDGER, "worker", "--imports-only", "--config", str(folder / "config.yaml")]
        with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as worker:
            try:
                pairs = [(_time_grading_pass(client), asyncio.run(_time_bare_client(url))) for _ in range(ROUNDS + 1)]
            finally:
                worker.terminate()
    ours, theirs = (ANSWERS / statistics.median(side) for side in zip(*pairs[1:], strict=True))
    return ours, theirs


@contextmanager
def tool_server() -> Iterator[str]:
    """Runs the benchmark's MCP server, and yields its URL."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("tool_server.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        yield server.stdout.readline().strip()


def grading_rate(scratch: Path) -> bool:
    """Measures the speed of grading, and how its memory grows with the number of answers."""
    with tool_server() as url:
        home = GradingHome(scratch / "grading", url)
        home.import_answers(ANSWERS)
        ours, theirs = _rates(scratch / "grading", url)
        small = home.grade()
        rates = f"{ours:.0f} / {theirs:.0f} a second; a local `grade`, start-up included, {ANSWERS / small.seconds:.0f}"
        is_quick = report("grading rate / a bare MCP client's", ours / theirs, 0.6, rates, at_least=True)
        home.import_answers(5 * ANSWERS)
        large, peak = home.grade().peak_megabytes, small.peak_megabytes
    is_small = report("memory grading 10,000 answers / 2,000", large / peak, 1.1, f"{large:.0f} MB / {peak:.0f} MB")
    return is_quick and is_small
