"""Makes real git repositories, with a small suite in them."""

import subprocess

import yaml

from tests.support.paths import write

_SETTINGS = ("user.name=Test", "user.email=test@example.org", "commit.gpgsign=false", "protocol.file.allow=always")


def git(*arguments, folder="."):
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    command = ["git", "-C", str(folder), *settings, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit_all(folder="."):
    """Commits everything in a folder, which becomes a repository if it is none, and returns the commit's id."""
    git("init", "-b", "main", folder=folder)
    git("add", "-A", folder=folder)
    git("commit", "--allow-empty", "-m", "Change", folder=folder)
    return git("rev-parse", "HEAD", folder=folder)


def write_suite(folder="repo/evals", agent="echo ok", **changes):
    """Writes a suite of one case under the gate `release`. It passes if `agent` prints `ok`."""
    write(f"{folder}/cases.csv", "id,input,expected\nc0,c0,ok\n")
    write(f"{folder}/agent.sh", f"{agent}\n")
    write(f"{folder}/gate.yaml", yaml.safe_dump({"name": "release", "rules": [{"passRate": {"min": 1}}]}))
    document = {
        "name": "agent",
        "runner": {"framework": "dataset", "entry": "cases.csv", "scorer": "equals"},
        "subject": {"name": "agent", "paths": ["agent.sh"], "command": ["sh", "agent.sh"]},
        "gate": "gate.yaml",
    }
    write(f"{folder}/evalledger.yaml", yaml.safe_dump(document | changes))
    return folder
