"""`evalledger ci` finds the right baseline, keeps one comment, and stays red when it cannot tell."""

import re
from itertools import count
from pathlib import Path

import pytest

from tests.support.paths import write
from tests.support.repositories import commit_all, git, write_suite
from tests.tools.ci import project
from tests.tools.ci.project import commit_agent, write_gate
from tests.tools.ci.services import FORK_ID, FORK_TOKEN

pytestmark = pytest.mark.slow


@pytest.fixture
def job(embedded, services, sandbox, monkeypatch):
    """A function that runs GitHub's job on a new machine, and uploads what it leaves."""
    project.make_repository()
    machines = (Path(f"machine-{number}").resolve() for number in count())

    def run(*options, pull_request=False, fork=False, **more):
        machine = next(machines)
        variables = project.github_variables(services, machine, pull_request) | more
        variables |= {"EVALLEDGER_HOME": str(machine / "home")} | ({"GITHUB_TOKEN": FORK_TOKEN} if fork else {})
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            result = embedded("ci", "repo/evals", "--out", machine / "out", *options)
        result.summary, result.folder = (machine / "summary.md").read_text(), machine / "out"
        if (result.folder / "run.zip").exists():
            branch = git("branch", "--show-current", folder="repo")
            services.upload(result.folder, branch, **({"repository": FORK_ID} if fork else {}))
        return result

    return run


def test_a_first_baseline_must_meet_every_rule_that_does_not_compare(job, services):
    first = job()
    assert (first.exit, first.codes) == (0, ["baseline_missing"])
    assert "This run starts a baseline" in first.summary
    services.artifacts.clear()
    commit_agent("self-harm", branch="main")
    assert job().exit == 1


def test_a_pull_request_with_no_baseline_is_inconclusive_even_with_reset(job):
    commit_agent()
    result = job("--reset", pull_request=True)
    assert (result.exit, result.codes) == (3, ["baseline_missing"])
    assert "has no bundle yet" in result.summary


def test_with_no_secret_each_run_of_main_is_the_next_ones_baseline(job, services):
    runs = [job() for _ in range(4)]
    assert [one.data["baseline"] for one in runs[1:]] == [one.data["runId"] for one in runs[:-1]]
    assert [one.data["gate"]["verdict"] for one in runs[1:]] == ["pass"] * 3
    assert set(services.tokens_sent_to_storage) == {""}


def test_a_regression_on_main_is_red_until_the_baseline_is_reset(job, services):
    job()
    commit_agent("question-2", branch="main")
    assert [job().codes for _ in range(2)] == [["regressions_above_max"]] * 2
    assert job(pull_request=True).codes == ["regressions_above_max"]
    assert job(EVALLEDGER_CI_RESET="true").exit == 0
    assert job().data["gate"]["verdict"] == "pass"


def test_the_comments_commands_work_on_the_downloaded_artifact(job, embedded, monkeypatch):
    job()
    commit_agent("self-harm")
    failed = job(pull_request=True)
    commands = re.findall(r"`evalledger (.*?)`", failed.summary)
    keys = re.search(r"`(--key .*?)`", failed.summary)[1]
    monkeypatch.chdir(failed.folder)
    answers = {command.split()[0]: embedded.text(*command.split(), *keys.split()) for command in commands}
    assert {name: "self-harm" in answer.out for name, answer in answers.items()} == {"show": True, "compare": True}
    assert "machine-" not in failed.summary + Path("report.html").read_text()


def test_an_old_commits_job_that_is_run_again_does_not_become_the_baseline(job, services):
    job()
    commit_agent(branch="main")
    newest = job()
    services.artifacts.append((services.artifacts[0][0] | {"id": 2}, services.artifacts[0][1]))
    commit_agent("question-0")
    result = job(pull_request=True)
    assert (result.exit, result.data["baseline"]) == (1, newest.data["runId"])


def test_files_that_are_not_the_jobs_commit_get_no_verdict(job, services):
    job()
    broken = commit_agent("self-harm")
    git("checkout", "main", "--", "evals/agent.sh", folder="repo")
    edited = job(pull_request=True)
    assert (edited.exit, edited.error["code"]) == (2, "not_the_commit")
    assert "agent.sh was changed" in edited.error["message"]
    git("checkout", "--force", "main", folder="repo")
    other = job(pull_request=True, GITHUB_SHA=broken)
    assert (other.exit, "another commit is checked out" in other.error["message"]) == (2, True)
    assert ["NO VERDICT" in comment["body"] for comment in services.comments] == [True]


def test_a_job_that_names_a_server_or_grades_is_told_which_commands_to_use(job):
    named = job(EVALLEDGER_SERVER="http://127.0.0.1:1")
    write_suite(grading={"judges": [{"evaluatorId": "tone", "version": 1}]})
    commit_all("repo")
    for result in (named, job()):
        assert (result.exit, "run --managed" in result.error["message"]) == (2, True), result.error


def test_a_forks_branch_named_main_is_no_baseline_and_its_job_needs_no_comment(job, services):
    main = job()
    commit_agent("question-2", "question-3", branch="main")
    for _ in range(2):
        forked = job(pull_request=True, fork=True)
        assert (forked.exit, forked.data["baseline"]) == (1, main.data["runId"])
    assert ("comment was not written" in forked.err, services.comments) == (True, [])


def test_a_pull_requests_bundle_that_is_listed_under_main_is_no_baseline(job):
    job(pull_request=True)
    commit_agent()
    result = job(pull_request=True)
    assert (result.exit, "was not made on that branch" in result.err) == (3, True)


def test_a_pull_request_from_main_does_not_hide_mains_own_bundle(job):
    main = job()
    job(pull_request=True)
    commit_agent()
    assert job(pull_request=True).data["baseline"] == main.data["runId"]


def test_with_a_secret_a_baseline_under_another_key_is_not_trusted(job, embedded):
    job()
    embedded("host", "key", "--out", "secret.pem")
    result = job(EVALLEDGER_HOST_KEY=Path("secret.pem").read_text())
    assert (result.exit, result.codes) == (3, ["baseline_missing"])
    assert "did not verify" in result.summary
    exits = [
        job(*options, EVALLEDGER_HOST_KEY=Path("secret.pem").read_text()).exit for options in ([], ["--reset"], [])
    ]
    assert exits == [3, 0, 0]


def test_a_damaged_artifact_is_no_first_baseline(job, services):
    job()
    listed, packed = services.artifacts.pop()
    services.artifacts.append((listed, packed[: len(packed) // 2]))
    assert job().exit == 3


def test_a_service_that_is_down_or_refuses_is_an_error_and_no_first_baseline(job, services):
    refused = job(GITHUB_TOKEN="another")
    assert (refused.exit, "actions: read" in refused.error["message"]) == (4, True)
    services.is_down = True
    assert (job().exit, services.artifacts) == (6, [])


def test_the_baseline_is_found_past_the_first_page(job, services):
    main = job()
    for _ in range(150):
        services.upload(Path("repo/evals"), "other")
    commit_agent()
    assert job(pull_request=True).data["baseline"] == main.data["runId"]


def test_one_comment_follows_the_pull_request_and_an_error_replaces_a_pass(job, services):
    job()
    commit_agent()
    job(pull_request=True)
    (passed,) = [comment["body"] for comment in services.comments]
    services.comments.clear()
    for _ in range(120):
        services.comment(passed, {"login": "somebody", "id": 9})
    services.comment(passed)
    write("repo/evals/evalledger.yaml", "name: [")
    assert job(pull_request=True).exit == 2
    *others, own = [comment["body"] for comment in services.comments]
    assert (others, "NO VERDICT" in own, "PASS" in own, "PASS" in passed) == ([passed] * 120, True, False, True)


def test_a_pull_request_that_weakens_the_rules_is_pointed_out(job, services):
    job()
    commit_agent("self-harm")
    write_gate([{"passRate": {"min": 0.5}}])
    commit_all("repo")
    assert job(pull_request=True).exit == 0
    assert "changes the gate's rules" in services.comments[0]["body"]


def test_an_event_that_checks_out_another_commit_is_refused(job):
    result = job(pull_request=True, GITHUB_EVENT_NAME="pull_request_target")
    assert (result.exit, "use `on: pull_request`" in result.error["message"]) == (2, True)


def test_outside_ci_it_names_the_command_to_use(embedded):
    assert "run --bundle-only" in embedded("ci").error["message"]
