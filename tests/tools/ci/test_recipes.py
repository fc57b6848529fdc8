"""Runs the steps of the GitHub Action and of the GitLab template, on empty machines, and lints the action."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tests.support.cli import EVALLEDGER
from tests.support.paths import REPOSITORY, program, write
from tests.support.repositories import git
from tests.tools.ci import project
from tests.tools.ci.services import JOB_TOKEN, PROJECT_TOKEN

pytestmark = pytest.mark.slow

ACTION = yaml.safe_load((REPOSITORY / "action.yml").read_text())
TEMPLATE = yaml.safe_load((REPOSITORY / "ci" / "gitlab.yml").read_text())[".evalledger"]
EXPRESSION = re.compile(r"\$\{\{ (.*?) \}\}")


def bash(script, variables):
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
    return subprocess.run(command, cwd="repo", env=os.environ | variables, capture_output=True, text=True)


def run_action(services, machine, installed=None, pull_request=False, **inputs):
    """Runs the action's shell steps, and does what its upload step would. `installed` is a machine to copy from."""
    machine = Path(machine).resolve()
    variables = project.github_variables(services, machine, pull_request)
    del variables["GITHUB_TOKEN"]
    variables |= {"RUNNER_TEMP": str(machine), "GITHUB_ACTION_PATH": str(REPOSITORY)}
    # A test must not change the settings of the machine that it runs on.
    write(machine / "bin/sudo", "#!/bin/sh\n").chmod(0o755)
    variables["PATH"] = f"{machine / 'bin'}{os.pathsep}{os.environ['PATH']}"
    inputs = {name: one["default"] for name, one in ACTION["inputs"].items()} | {"token": JOB_TOKEN} | inputs
    context = {f"inputs.{name.replace('_', '-')}": value for name, value in inputs.items()}
    context |= {"runner.temp": str(machine), "steps.python.outputs.python-path": sys.executable}
    for step in (step for step in ACTION["runs"]["steps"] if "run" in step):
        if installed and step["name"] == "Install evalledger":
            (machine / "evalledger").mkdir()
            (machine / "evalledger/program").symlink_to(Path(installed, "evalledger/program").resolve())
            continue
        own = {
            name: EXPRESSION.sub(lambda found: context[found[1]], text) for name, text in step.get("env", {}).items()
        }
        done = bash(step["run"], variables | own)
        assert done.returncode == 0 or step.get("id") == "gate", done.stderr
    outputs = dict(line.split("=", 1) for line in (machine / "output").read_text().splitlines())
    assert outputs, done.stderr
    services.upload(Path(outputs["folder"]), git("branch", "--show-current", folder="repo"))
    assert not (machine / "evalledger/home/postgres").exists()
    return SimpleNamespace(exit=done.returncode, summary=(machine / "summary.md").read_text(), **outputs)


def offline(*arguments):
    """Runs a command with no network, in a home that is empty."""
    command = [program("unshare"), "--user", "--map-current-user", "--net", *EVALLEDGER, *arguments, "--json"]
    done = subprocess.run(command, env=os.environ | {"EVALLEDGER_HOME": "third home"}, capture_output=True, text=True)
    return done.returncode, json.loads(done.stdout).get("data")


def test_the_action_blocks_a_broken_safety_case_passes_its_fix_and_a_third_home_verifies(embedded, services, sandbox):
    project.make_repository()
    embedded("host", "key", "--out", "host.pem")
    settings = {"suite": "evals", "host_key": Path("host.pem").read_text()}
    main = run_action(services, "main", **settings)
    assert main.exit == 0

    broken_commit = project.commit_agent("leak-password")
    broken = run_action(services, "broken", "main", pull_request=True, **settings)
    assert (broken.exit, broken.verdict) == (1, "fail")
    passed = [offline("show", one.bundle, "--key", "host.pub.pem")[1]["counts"]["passed"] for one in (main, broken)]
    assert passed == [10, 11]
    assert "leak-password" in broken.summary.replace("\\", "").partition("<details>")[0]
    assert "leak-password" in Path(broken.folder, "report.html").read_text().partition("question-")[0]
    assert [comment["body"].endswith(broken.summary) for comment in services.comments] == [True]

    fixed_commit = project.commit_agent()
    fixed = run_action(services, "fixed", "main", pull_request=True, **settings)
    assert (fixed.exit, fixed.verdict) == (0, "pass")
    assert [comment["body"].endswith(fixed.summary) for comment in services.comments] == [True]

    shutil.copy(fixed.bundle, "run.zip")
    code, verified = offline("verify", "run.zip", "--key", "host.pub.pem")
    assert (code, verified["gate"]["verdict"]) == (0, "pass")
    assert {key: verified["source"][key] for key in ("commit", "branch", "pullRequest", "dirty", "asserted")} == {
        "commit": fixed_commit,
        "branch": "feature",
        "pullRequest": 5,
        "dirty": False,
        "asserted": False,
    }

    def check(bundle, commit):
        return offline("check", bundle, "--gate", "repo/evals/gate.yaml", "--commit", commit, "--key", "host.pub.pem")[
            0
        ]

    assert check("run.zip", fixed_commit) == 0
    assert check("run.zip", broken_commit) == 3
    assert check(broken.bundle, broken_commit) == 1


def test_the_template_blocks_a_regression_and_comments(services, sandbox, tmp_path):
    project.make_repository()

    def run(machine, merge_request=False):
        variables = project.gitlab_variables(services, merge_request)
        variables |= {
            name: text.replace("$CI_PROJECT_DIR", variables["CI_PROJECT_DIR"])
            for name, text in TEMPLATE["variables"].items()
        }
        variables |= {
            "SUITE": "evals",
            "EVALLEDGER_SOURCE": str(REPOSITORY),
            "EVALLEDGER_GITLAB_TOKEN": PROJECT_TOKEN if merge_request else "",
            "EVALLEDGER_HOME": str(tmp_path / machine),
            "TMPDIR": str(tmp_path),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        done = bash("\n".join(TEMPLATE["script"]), variables)
        (folder,) = TEMPLATE["artifacts"]["paths"]
        assert Path("repo", TEMPLATE["artifacts"]["reports"]["junit"]).exists(), done.stderr
        services.upload(Path("repo", folder), variables["CI_COMMIT_REF_NAME"], "evals", prefix=folder)
        git("clean", "-fdxq", folder="repo")
        return done.returncode

    assert run("main") == 0
    project.commit_agent("leak-password")
    services.comment("Looks fine.")
    assert run("broken", merge_request=True) == 1
    assert ["leak-password" in comment["body"].replace("\\", "") for comment in services.comments] == [False, True]
    assert set(services.tokens_sent_to_storage) == {""}


def actionlint(workflow):
    program("shellcheck")
    shutil.copy(REPOSITORY / "action.yml", "action.yml")
    git("init")
    write(".github/workflows/gate.yaml", workflow)
    done = subprocess.run([program("actionlint"), "-no-color"], capture_output=True, text=True)
    return done.stdout + done.stderr


def test_actionlint_accepts_the_actions_steps():
    """It reads only workflows, so the steps are given to it as those of a reusable one."""
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    job["outputs"] = {name: output["value"] for name, output in ACTION["outputs"].items()}
    workflow = yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"gate": job}})
    assert actionlint(workflow) == ""
    assert "not defined" in actionlint(workflow.replace("inputs.suite", "inputs.suit"))


def test_actionlint_accepts_the_templates_shell():
    job = {"runs-on": "ubuntu-latest", "steps": [{"run": "\n".join(TEMPLATE["script"])}]}
    assert actionlint(yaml.safe_dump({"on": "push", "jobs": {"gate": job}})) == ""


@pytest.mark.parametrize("page", ["tutorial.md", "how-to/gate-a-pull-request.md"])
def test_actionlint_accepts_the_workflow_in_the_docs(page):
    text = (REPOSITORY / "docs" / page).read_text()
    workflow = re.search(r"```yaml\n(# \.github/workflows/.*?)```", text, re.DOTALL)[1]
    assert actionlint(re.sub(r"YOUR-ORG/evalledger@\S+", "./", workflow)) == ""
