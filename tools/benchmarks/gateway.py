"""Benchmarks the time that the gateway adds to a model call, from inside the sandbox of a real `run`."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import yaml

from benchmarks.measurement import EVALLEDGER, measure, report

ROUNDS = 5
_PROGRAMS = Path(__file__).parent


def _suite(folder: Path) -> Path:
    folder.mkdir()
    (folder / "model_client.py").write_bytes((_PROGRAMS / "model_client.py").read_bytes())
    (folder / "cases.csv").write_text("input\nmeasure\n", encoding="utf-8")
    subject = {
        "name": "client",
        "paths": ["model_client.py"],
        "command": ["python", "model_client.py"],
        "secrets": ["OPENAI_API_KEY"],
    }
    workflow = {"name": "gateway", "runner": {"framework": "dataset", "entry": "cases.csv"}, "subject": subject}
    (folder / "evalledger.yaml").write_text(yaml.safe_dump(workflow), encoding="utf-8")
    return folder


def gateway_overhead(scratch: Path) -> bool:
    """Times model calls made directly and through the gateway, and checks that every call was metered."""
    suite = _suite(scratch / "gateway")
    direct, through = [], []
    command = [sys.executable, str(_PROGRAMS / "model_server.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        variables = {
            "EVALLEDGER_HOME": str(scratch / "gateway-home"),
            "OPENAI_API_KEY": "the-benchmarks-own-key",
            "OPENAI_BASE_URL": server.stdout.readline().strip(),
        }
        for _ in range(ROUNDS):
            direct.append(json.loads(measure([sys.executable, suite / "model_client.py"], variables, scratch).output))
            run = json.loads(measure([*EVALLEDGER, "run", suite, "--json"], variables, scratch, exit_code=3).output)
            shown = json.loads(measure([*EVALLEDGER, "show", "--json"], variables, scratch).output)["data"]
            through.append(json.loads(shown["rows"][0]["savedAnswer"]["output"]))
            if (run["data"]["metered"]["calls"], shown["cost"]["coverage"]) != (through[-1]["calls"], "complete"):
                raise SystemExit(f"not every call was metered: {shown['metered']}, {shown['cost']}")
    met = True
    for key, name in (("call", "model call"), ("firstEvent", "stream's first event")):
        ours, theirs = (statistics.median(one[key] for one in rounds) * 1000 for rounds in (through, direct))
        met &= report(f"{name} through the gateway / direct", ours / theirs, 1.1, f"{ours:.1f} ms / {theirs:.1f} ms")
    return met
