"""Asks the subject each case of a dataset, and saves the answers: `dataset_driver CASES ANSWERS CONCURRENCY`.

The subject is sent a case's input, and nothing else of it, under a trace of its own. Each line of CASES is one case, or
the turns of one conversation, which are asked in order, each with those before it.
"""

import json
import os
import secrets
import signal
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from threading import Lock
from typing import Any
from urllib.parse import urlsplit


def ask(case: dict[str, Any], question: Any) -> dict[str, Any]:
    """Sends a question to the subject, and returns the case with its output or error, latency and trace."""
    address = urlsplit(os.environ["EVALLEDGER_SUBJECT_URL"])
    trace = secrets.token_hex(16)
    headers = {"Content-Type": "application/json", "traceparent": f"00-{trace}-{secrets.token_hex(8)}-01"}
    with closing(HTTPConnection(address.netloc)) as gateway:
        start = time.monotonic()
        gateway.request("POST", address.path, json.dumps({"input": question}).encode(), headers)
        reply = json.load(gateway.getresponse())
    answer = {"output": reply["output"]} if "output" in reply else {"error": reply["error"]["message"]}
    return case | answer | {"latency_ms": round((time.monotonic() - start) * 1000), "trace": trace}


def converse(turns: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yields the answer to each turn. The turns after one that failed are never asked, and so are missing."""
    messages: list[dict[str, Any]] = []
    traces: list[str] = []
    for case in turns:
        messages.append({"role": "user", "content": case["input"]})
        answer = ask(case, messages)
        traces.append(answer["trace"])
        yield answer | {"trace": traces}
        if "error" in answer:
            return
        messages.append({"role": "assistant", "content": answer["output"]})


def note_progress(line: str) -> None:
    with suppress(OSError), Path(os.environ["EVALLEDGER_PROGRESS"]).open("a", encoding="ascii") as progress:
        progress.write(f"{line}\n")


def main(cases_path: str, answers_path: str, concurrency: str) -> None:
    # Each answer is one write, so there is nothing to finish.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with open(cases_path, "rb") as cases, open(answers_path, "ab", buffering=0) as answers:  # noqa: PTH123
        note_progress(f"planned {sum(len(json.loads(line)) if line.startswith(b'[') else 1 for line in cases)}")
        cases.seek(0)
        read_lock = Lock()

        def next_case() -> bytes:
            with read_lock:
                return cases.readline()

        def work() -> None:
            for line in iter(next_case, b""):
                given = json.loads(line)
                for answer in converse(given) if isinstance(given, list) else [ask(given, given["input"])]:
                    answers.write(json.dumps(answer).encode() + b"\n")
                    note_progress("done")

        with ThreadPoolExecutor(int(concurrency)) as pool:
            for worker in [pool.submit(work) for _ in range(int(concurrency))]:
                worker.result()


if __name__ == "__main__":
    main(*sys.argv[1:])
