"""Asks git about a repository, without letting the repository's configuration run a program."""

import os
import subprocess
from pathlib import Path

from evalledger_host.variables import inheritable_variables

_GIT_SECONDS = 60
_SAFE_VARIABLES = {
    # A partial clone fetches what it lacks, through a program that its configuration names.
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_NO_LAZY_FETCH": "1",
    # A replacement would give a commit's id to other files.
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
}


def top_of(folder: Path) -> Path | None:
    """Returns the top of the repository that a folder is in, if it is in one."""
    return next((above for above in (folder, *folder.parents) if (above / ".git").exists()), None)


def run_git(top: Path, *arguments: str) -> str | None:
    """Returns the output of a git command, or None if git is absent or fails.

    Give it no command that reads the working tree's files, such as `status` or `diff`: those run filters.
    """
    # A hook's variables would name another repository, and a file monitor is a program of the repository's choice.
    variables = {name: value for name, value in inheritable_variables().items() if not name.startswith("GIT_")}
    variables |= {name: value for name, value in os.environ.items() if name.startswith("GIT_CONFIG_")}
    # Where `.git` is damaged, git would answer for a repository further up.
    variables |= _SAFE_VARIABLES | {"GIT_CEILING_DIRECTORIES": str(top.parent)}
    command = ["git", "-C", str(top), "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(command, env=variables, capture_output=True, timeout=_GIT_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout)


def git_value(top: Path, *arguments: str) -> str | None:
    """Returns the one line that a git command prints, or None if there is none."""
    return (run_git(top, *arguments) or "").rstrip("\n") or None


def commit_named(top: Path, name: str) -> str | None:
    """Returns the full id of the commit that a name such as `HEAD` stands for, or None if git finds none."""
    return git_value(top, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
