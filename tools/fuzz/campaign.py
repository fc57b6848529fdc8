"""Fuzzes one target in a process with a memory cap: `python -m fuzz.campaign TARGET SECONDS SEED FOLDER`.

Where atheris can be imported, libFuzzer chooses what to mutate by the coverage of our own packages.
"""

import os
import resource
import sys
import time
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from random import Random
from typing import Any, NoReturn

from fuzz.runner import TargetRunner
from fuzz.target import REPOSITORY

FINDINGS = REPOSITORY / ".cache" / "fuzz"
MEMORY_BYTES = 1 << 30

_MAX_INPUT_BYTES = 256 << 10
_COVERED = ["evalledger", "evalledger_host", "evalledger_kernel", "evalledger_schemas"]


def _finish(name: str, runner: TargetRunner) -> NoReturn:
    """Prints the totals, saves the findings and exits."""
    print(f"{name:16}{runner.inputs:>9,} inputs{runner.accepted:>9,} accepted{len(runner.findings):>4} findings")
    for failure, finding in runner.findings.items():
        FINDINGS.mkdir(parents=True, exist_ok=True)
        path = FINDINGS / f"{name}-{failure}"
        path.write_bytes(finding.data)
        path.with_suffix(".txt").write_text(finding.trace, errors="backslashreplace")
        print(f"  {path}")
    sys.stdout.flush()
    # libFuzzer's loop never returns.
    os._exit(1 if runner.findings else 0)


def _run_guided(atheris: Any, name: str, runner: TargetRunner, deadline: float, seed: int, corpus: Path) -> None:
    """Fuzzes with libFuzzer's coverage guidance until the deadline, and then exits."""
    corpus.mkdir()
    for number, data in enumerate(runner.target.seeds()):
        (corpus / str(number)).write_bytes(data)

    def run_input(data: bytes) -> None:
        runner.run_input(data)
        if time.monotonic() > deadline:
            _finish(name, runner)

    def mutate(data: bytes, limit: int, mutation_seed: int) -> bytes:
        random = Random(mutation_seed)
        if random.random() < 0.1:
            return bytes(atheris.Mutate(data, min(limit, len(data) + 64)))
        return runner.target.mutate(data, random)[:limit]

    options = [f"-seed={seed}", f"-max_len={_MAX_INPUT_BYTES}", "-mutate_depth=3", f"-artifact_prefix={FINDINGS}-"]
    atheris.Setup([name, str(corpus), *options], run_input, custom_mutator=mutate)
    atheris.Fuzz()


def main(name: str, seconds: float, seed: int, folder: Path) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    atheris = import_module("atheris") if find_spec("atheris") else None
    with atheris.instrument_imports(include=_COVERED) if atheris else nullcontext():
        from fuzz.targets import TARGETS
    runner = TargetRunner(TARGETS[name], folder)
    deadline = time.monotonic() + seconds
    if atheris:
        _run_guided(atheris, name, runner, deadline, seed, folder / "corpus")
    for _ in runner.run_unguided(seed):
        if time.monotonic() > deadline:
            _finish(name, runner)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
