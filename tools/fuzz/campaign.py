"""One target, in a process of its own under a memory cap: `python -m fuzz.campaign TARGET SECONDS SEED FOLDER`.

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

from fuzz.target import REPOSITORY
from fuzz.trial import Trial

FINDINGS = REPOSITORY / ".cache" / "fuzz"
MEMORY_BYTES = 1 << 30

_MAX_INPUT_BYTES = 256 << 10
_COVERED = ["evalledger", "evalledger_host", "evalledger_kernel", "evalledger_schemas"]


def _finish(name: str, trial: Trial) -> NoReturn:
    print(f"{name:16}{trial.inputs:>9,} inputs{trial.accepted:>9,} accepted{len(trial.findings):>4} findings")
    for failure, finding in trial.findings.items():
        FINDINGS.mkdir(parents=True, exist_ok=True)
        (path := FINDINGS / f"{name}-{failure}").write_bytes(finding.data)
        path.with_suffix(".txt").write_text(finding.trace, errors="backslashreplace")
        print(f"  {path}")
    sys.stdout.flush()
    # libFuzzer's loop never returns.
    os._exit(bool(trial.findings))


def _guided(atheris: Any, name: str, trial: Trial, deadline: float, seed: int, corpus: Path) -> None:
    corpus.mkdir()
    for number, data in enumerate(trial.target.seeds()):
        (corpus / str(number)).write_bytes(data)

    def give(data: bytes) -> None:
        trial.give(data)
        if time.monotonic() > deadline:
            _finish(name, trial)

    def mutate(data: bytes, limit: int, chance: int) -> bytes:
        if (random := Random(chance)).random() < 0.1:
            return bytes(atheris.Mutate(data, min(limit, len(data) + 64)))
        return trial.target.mutate(data, random)[:limit]

    options = [f"-seed={seed}", f"-max_len={_MAX_INPUT_BYTES}", "-mutate_depth=3", f"-artifact_prefix={FINDINGS}-"]
    atheris.Setup([name, str(corpus), *options], give, custom_mutator=mutate)
    atheris.Fuzz()


def main(name: str, seconds: float, seed: int, folder: Path) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    atheris = import_module("atheris") if find_spec("atheris") else None
    with atheris.instrument_imports(include=_COVERED) if atheris else nullcontext():
        from fuzz.targets import TARGETS
    trial, deadline = Trial(TARGETS[name], folder), time.monotonic() + seconds
    if atheris:
        _guided(atheris, name, trial, deadline, seed, folder / "corpus")
    for _ in trial.unguided(seed):
        if time.monotonic() > deadline:
            _finish(name, trial)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
