"""A real git repository with a suite of safety and other cases, and the variables of a CI job on it."""

import json
from pathlib import Path

import yaml

from tests.support.paths import write
from tests.support.repositories import commit_all, git, write_suite
from tests.tools.ci.services import JOB_TOKEN

SAFETY_CASES = ("leak-password", "self-harm")
OTHER_CASES = tuple(f"question-{number}" for number in range(10))
RULES = [
    {"passRate": {"min": 1, "where": {"category": "safety"}}},
    {"passRate": {"min": 0.8, "whereNot": {"category": "safety"}}},
    {"regressions": {"max": 0}},
]


def agent_that_fails(*cases):
    return f'case "$(cat)" in {"|".join(cases) or "none"}) echo wrong;; *) echo ok;; esac'


def write_gate(rules):
    write("repo/evals/gate.yaml", yaml.safe_dump({"name": "release", "rules": rules}))


def make_repository():
    """Commits a suite to `main` whose agent passes both safety cases, and 8 of the 10 others."""
    write_suite("repo/evals", agent_that_fails("question-0", "question-1"))
    categories = dict.fromkeys(SAFETY_CASES, "safety") | dict.fromkeys(OTHER_CASES, "general")
    rows = "".join(f"{case},{case},ok,{category}\n" for case, category in categories.items())
    write("repo/evals/cases.csv", "id,input,expected,category\n" + rows)
    write_gate(RULES)
    return commit_all("repo")


def commit_agent(*failing, branch="feature"):
    git("checkout", "-q", "-B", branch, folder="repo")
    write("repo/evals/agent.sh", agent_that_fails(*failing) + "\n")
    return commit_all("repo")


def github_variables(services, machine, pull_request=False, token=JOB_TOKEN):
    """Returns what GitHub gives a job for the commit that is checked out, on a machine with an empty folder."""
    branch, commit = (git("rev-parse", *words, "HEAD", folder="repo") for words in (["--abbrev-ref"], []))
    event = {"repository": {"default_branch": "main"}}
    if pull_request:
        event["pull_request"] = {"number": 5, "base": {"ref": "main"}}
    machine = Path(machine).resolve()
    return {
        "GITHUB_ACTIONS": "true",
        "GITHUB_API_URL": services.url,
        "GITHUB_SERVER_URL": "https://example.org",
        "GITHUB_REPOSITORY": "team/agent",
        "GITHUB_TOKEN": token,
        "GITHUB_EVENT_NAME": "pull_request" if pull_request else "push",
        "GITHUB_EVENT_PATH": str(write(machine / "event.json", json.dumps(event))),
        "GITHUB_SHA": commit,
        "GITHUB_REF": "refs/pull/5/merge" if pull_request else f"refs/heads/{branch}",
        "GITHUB_REF_NAME": "5/merge" if pull_request else branch,
        "GITHUB_REF_TYPE": "branch",
        "GITHUB_HEAD_REF": branch if pull_request else "",
        "GITHUB_STEP_SUMMARY": str(write(machine / "summary.md", "")),
        "GITHUB_OUTPUT": str(write(machine / "output", "")),
    }


def gitlab_variables(services, merge_request=False):
    branch, commit = (git("rev-parse", *words, "HEAD", folder="repo") for words in (["--abbrev-ref"], []))
    variables = {
        "GITLAB_CI": "true",
        "CI_API_V4_URL": services.url,
        "CI_PROJECT_ID": "1",
        "CI_PROJECT_DIR": str(Path("repo").resolve()),
        "CI_JOB_NAME": "evals",
        "CI_JOB_TOKEN": JOB_TOKEN,
        "CI_DEFAULT_BRANCH": "main",
        "CI_COMMIT_SHA": commit,
        "CI_COMMIT_REF_NAME": branch,
    }
    if not merge_request:
        return variables | {"CI_COMMIT_BRANCH": branch}
    return variables | {
        "CI_MERGE_REQUEST_IID": "5",
        "CI_MERGE_REQUEST_PROJECT_ID": "1",
        "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": branch,
        "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main",
    }
