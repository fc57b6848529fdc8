"""A whole `grade` command against a bare MCP client, each a process of its own, calling the same 50 ms tool."""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.measuring import EVALLEDGER, Measured, measure, report

ANSWERS = 2_000
AT_ONCE = 32
ROUNDS = 3

_BARE = """
import asyncio, sys
from mcp import Client

async def main(url, answers, at_once):
    async with Client(url) as client:
        left = iter(range(answers))
        async def work():
            for number in left:
                assert (await client.call_tool("check", {"answer": f"answer {number}"})).structured_content
        await asyncio.gather(*(work() for _ in range(at_once)))

asyncio.run(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
"""


class _Home:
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
        self._write("plan.json", {"enrichment": {"evaluatorId": "one", "version": 1}})

    def _write(self, name: str, document: Any) -> None:
        (self._folder / name).write_text(json.dumps(document), encoding="utf-8")

    def _measure(self, *arguments: str, exit_code: int = 0) -> Measured:
        return measure(
            [*EVALLEDGER, *arguments, "--json"], {"EVALLEDGER_HOME": str(self._folder)}, self._folder, exit_code
        )

    def _data(self, *arguments: str) -> Any:
        return json.loads(self._measure(*arguments).output)["data"]

    def take(self, answers: int) -> None:
        lines = (json.dumps({"input": f"question {number}", "output": f"answer {number}"}) for number in range(answers))
        (self._folder / "answers.jsonl").write_text("\n".join(lines), encoding="utf-8")
        self._measure("import", "answers.jsonl", exit_code=3)
        self._answers = answers

    def grade(self) -> Measured:
        data = json.loads((measured := self._measure("grade", "latest", "--plan", "plan.json")).output)["data"]
        if (data["counts"]["scored"], float(data["cost"]["knownUsd"])) != (self._answers, self._answers / 1_000):
            raise SystemExit(
                f"not every answer was scored and paid for: {data['counts']}, {data['stages'][0]['errors']}"
            )
        return measured


def grading_rate(scratch: Path) -> bool:
    command = [sys.executable, "-P", str(Path(__file__).with_name("tool_server.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        home = _Home(scratch / "grading", url := server.stdout.readline().strip())
        home.take(ANSWERS)
        bare = [sys.executable, "-P", "-c", _BARE, url, str(ANSWERS), str(AT_ONCE)]
        pairs = [(home.grade(), measure(bare, {}, scratch)) for _ in range(ROUNDS)]
        home.take(5 * ANSWERS)
        large, small = home.grade().peak_megabytes, pairs[0][0].peak_megabytes
    ours, theirs = (ANSWERS / statistics.median(one.seconds for one in side) for side in zip(*pairs, strict=True))
    is_quick = report(
        "grading rate / a bare MCP client's", ours / theirs, 0.6, f"{ours:.0f} / {theirs:.0f} a second", True
    )
    return (
        report("memory grading 10,000 answers / 2,000", large / small, 1.1, f"{large:.0f} MB / {small:.0f} MB")
        and is_quick
    )
