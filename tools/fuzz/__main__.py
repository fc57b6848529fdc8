"""`python -m fuzz SECONDS [TARGET ...]` shares the time among the targets, and exits 1 if any has a finding."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from fuzz.targets import TARGETS

_ATHERIS = "atheris==3.0.0"
# Extra time before a campaign is killed, for hangs that no signal interrupts, such as a loop in C code.
_GRACE_SECONDS = 120


def _install_atheris(folder: Path) -> bool:
    install = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, "--only-binary", ":all:"]
    return subprocess.run([*install, "--target", folder, _ATHERIS], capture_output=True).returncode == 0


def _fuzz_target(name: str, seconds: float, seed: int, libraries: Path) -> bool:
    """Fuzzes one target in a subprocess, prints its report, and returns whether it found nothing."""
    variables = os.environ | {"PYTHONPATH": f"{libraries}{os.pathsep}{Path(__file__).parents[1]}"}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fuzz.campaign", name, str(seconds), str(seed), folder]
        try:
            done = subprocess.run(command, env=variables, capture_output=True, timeout=seconds + _GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            print(f"{name} hung")
            return False
    said = done.stdout or f"{name} died:\n".encode() + done.stderr[-4_000:]
    print(said.decode(errors="replace").rstrip(), flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("seconds", type=float)
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(TARGETS)}; by default, all")
    parser.add_argument("--seed", type=int, default=1, help="from 1")
    parser.add_argument("--unguided", action="store_true", help="do not install atheris")
    asked = parser.parse_args()
    names = asked.targets or list(TARGETS)
    unknown = set(names).difference(TARGETS)
    if unknown:
        parser.error(f"there is no target {min(unknown)}; there are {', '.join(TARGETS)}")
    if asked.seed < 1:
        parser.error("a seed is 1 or more")
    seconds = asked.seconds / len(names)
    with tempfile.TemporaryDirectory() as libraries:
        is_guided = not asked.unguided and _install_atheris(Path(libraries))
        print(f"{seconds:.3g} s for each target, seed {asked.seed}, {'with' if is_guided else 'without'} atheris")
        clean = [_fuzz_target(name, seconds, asked.seed, Path(libraries)) for name in names]
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
