"""The paths of examples and fixtures, and functions that write a file or skip a test for a missing program."""

import shutil
import subprocess
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
EXAMPLE = REPOSITORY / "examples" / "support-router"
DATASET = REPOSITORY / "examples" / "dataset"
FIXTURES = REPOSITORY / "tests" / "fixtures"
SHARED = REPOSITORY.parent / "shared"

MIXED = FIXTURES / "promptfoo-mixed.json"
ALL_PASS_LINES = FIXTURES / "promptfoo-all-pass.jsonl"
DEEPEVAL = FIXTURES / "deepeval-mixed.json"
INSPECT = FIXTURES / "inspect-mixed.eval"
CANCELLED = FIXTURES / "inspect-cancelled.eval"


def shared_file(name):
    """Returns a path under ../shared, or skips the test if it is missing."""
    path = SHARED / name
    if not path.exists():
        pytest.skip(f"needs ../shared/{name}")
    return path


def program(name):
    """Returns a program's path, or skips the test if it is missing."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if path is None:
        pytest.skip(f"needs the program {name}")
    return path


def unshare(*options):
    """Returns the prefix that starts a command in new namespaces, or skips the test if they are unavailable."""
    words = [program("unshare"), "--user", *options]
    if subprocess.run([*words, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    return words


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path
