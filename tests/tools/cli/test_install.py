"""The package works when it is installed as a user would install it, away from the checkout."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.paths import DATASET, REPOSITORY, program

pytestmark = pytest.mark.slow

INTERNAL = ("schemas", "kernel", "ingestion", "projections", "host", "api")


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)


def from_a_wheel():
    uv("build", "--out-dir", "dist", REPOSITORY)
    (wheel,) = Path("dist").glob("*.whl")
    packages = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    assert packages == {"evalledger", *(f"evalledger_{name}" for name in INTERNAL)}
    console = [file for file in (REPOSITORY / "api").glob("*/console/**/*.*") if file.suffix != ".pyc"]
    assert {str(file.relative_to(REPOSITORY / "api")) for file in console} <= set(zipfile.ZipFile(wheel).namelist())
    return wheel


def from_a_git_url():
    """Returns the URL of a new repository with the files as they are now, committed or not."""
    git = [
        program("git"),
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgSign=false",
    ]
    subprocess.run([*git, "init", "--quiet", "origin"], check=True)
    for step in (["add", "--all"], ["commit", "--quiet", "--no-verify", "--message", "All"]):
        subprocess.run([*git, "--git-dir=origin/.git", f"--work-tree={REPOSITORY}", *step], check=True)
    return f"git+{Path('origin').resolve().as_uri()}"


@pytest.mark.parametrize("source", [from_a_wheel, from_a_git_url])
def test_an_installed_copy_runs_the_example(source, sandbox):
    uv("venv", "--python", sys.executable, "venv")
    uv("pip", "install", "--python", "venv", "--constraint", REPOSITORY / "constraints.txt", source())
    shutil.copytree(DATASET, "suite")
    for arguments in (["run", "suite", "--out", "bundle"], ["verify", "bundle"]):
        done = subprocess.run(["venv/bin/evalledger", *arguments, "--json"], capture_output=True, text=True)
        assert done.returncode == 0, done
        assert json.loads(done.stdout)["data"]["counts"]["passed"] == 4
