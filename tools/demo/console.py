"""Fills a scratch home by running the examples on a real server, and prints a link to its console.

    python -m demo.console FOLDER [PORT]

FOLDER must not exist. The server runs until Ctrl-C.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from evalledger_host.sandbox.bubblewrap import find_bubblewrap
from evalledger_schemas.errors import LedgerError

EXAMPLES = Path(__file__).parents[2] / "examples"
EVALLEDGER = [sys.executable, "-P", "-m", "evalledger"]
_VERDICTS = (0, 1, 3)
# Edits to the duration-parsing agent, as (old text, new text). The agent is run once after each.
_EDITS = [
    ('"d": 24 * 60', '"d": 8 * 60'),
    ('"d": 8 * 60', '"d": 24 * 60'),
    ("read().lower()", 'read().lower().replace("half an hour", "30m")'),
    (r"([\d.]+)", r"(\d+)"),
]


def evalledger(*arguments: str | Path) -> Any:
    """Runs a command and returns its JSON data. Exits unless the command succeeded or gave a verdict."""
    done = subprocess.run([*EVALLEDGER, *arguments, "--json"], capture_output=True, text=True)
    if done.returncode not in _VERDICTS:
        raise SystemExit(f"`evalledger {arguments[0]}` failed: {done.stdout}{done.stderr}")
    data = json.loads(done.stdout)["data"]
    if arguments[0] in ("run", "import"):
        print(f"  {data['gate']['verdict']:<13}{data['name']}", flush=True)
    return data


def write_config(home: Path) -> None:
    """Writes a config.yaml that merges those of the two grading examples."""
    connectors = {}
    allowed = []
    for folder in (EXAMPLES / "grounded-answers", EXAMPLES / "honest-agent"):
        config = yaml.safe_load((folder / "config.yaml").read_bytes())
        allowed += config["teams"]["default"]["allowedTools"]
        for name, connector in config["connectors"].items():
            connectors[name] = connector | {"command": [sys.executable, str(folder / connector["command"][1])]}
    teams = {"default": {"allowedTools": allowed, "capture": "full"}}
    home.mkdir(mode=0o700, parents=True)
    (home / "config.yaml").write_text(
        yaml.safe_dump({"connectors": connectors, "models": {"gpt-4o-mini": {}}, "teams": teams})
    )


def fill(scratch: Path) -> None:
    """Records the runs, the baseline and the proposal that the console shows."""
    grounded = EXAMPLES / "grounded-answers"
    agent = shutil.copytree(EXAMPLES / "dataset", scratch / "durations")
    evalledger("evaluator", "import", grounded / "evaluators.yaml", EXAMPLES / "honest-agent" / "evaluators.yaml")
    evalledger("promote", evalledger("run", agent, "--managed")["runId"])
    with (agent / "gate.yaml").open("a") as policy:
        policy.write("  - regressions: {max: 0}\n")
    for (old, new), example in zip(_EDITS, (None, "support-router", None, "honest-agent"), strict=True):
        (agent / "duration.py").write_text((agent / "duration.py").read_text().replace(old, new))
        evalledger("run", agent, "--managed")
        if example:
            evalledger("run", EXAMPLES / example, "--managed")
    graded = ["--plan", grounded / "plan.yaml", "--gate", grounded / "gate.yaml", "--expect-cases", "7"]
    evalledger("import", grounded / "answers.jsonl", "--managed", *map(str, graded))
    evalledger("team", "add", "developer", "--role", "developer")
    admin = os.environ["EVALLEDGER_TOKEN"]
    os.environ["EVALLEDGER_TOKEN"] = evalledger("token", "create", "developer")["token"]
    evalledger("proposal", "create", "--suite", agent, "--policy", agent / "gate.yaml")
    os.environ["EVALLEDGER_TOKEN"] = admin


def main(scratch: Path, port: str = "0") -> None:
    try:
        find_bubblewrap()
    except LedgerError as error:
        raise SystemExit(f"The examples run in a sandbox, and {error.message}") from None
    for name in [name for name in os.environ if name.startswith("EVALLEDGER_") and name != "EVALLEDGER_CACHE"]:
        del os.environ[name]
    home = scratch / "home"
    write_config(home)
    os.environ["EVALLEDGER_HOME"] = str(home)
    serve = [*EVALLEDGER, "serve", "--port", port, "--internal-port", "0", "--json"]
    with (
        (scratch / "server.log").open("wb") as log,
        subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=log, start_new_session=True) as server,
    ):
        # A shell starts a background job with SIGINT ignored.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, signal.default_int_handler)
        try:
            assert server.stdout
            answer = json.loads(server.stdout.readline())
            if not answer["ok"]:
                raise SystemExit(answer["error"]["message"])
            url, token = answer["data"]["url"], Path(answer["data"]["tokenFile"])
            os.environ.update(EVALLEDGER_SERVER=url, EVALLEDGER_TOKEN=token.read_text().strip())
            print("Running the examples. The first time, this installs Inspect.", flush=True)
            fill(scratch)
            print(f"\nSign in, within 15 minutes:\n  {evalledger('console')['url']}")
            print(f"After that, sign in with the token in {token}. Ctrl-C stops the server.", flush=True)
            server.wait()
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(Path(sys.argv[1]).absolute(), *sys.argv[2:])
