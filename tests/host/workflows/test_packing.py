"""Which files `pack` takes into a suite, and which changes move its digests."""

import os
import shutil
from pathlib import Path

import pytest

from evalledger_host.workflows import packing
from tests.host.workflows.support import GATE, WORKFLOW, replace
from tests.support.paths import MIXED, write

pytestmark = pytest.mark.usefixtures("example_suite")


@pytest.fixture
def digests(embedded):
    def of(folder="suite", *options):
        data = embedded("pack", folder, *options).data
        return {name: data[name] for name in ("workflow", "suite", "subject", "policy")}

    return of


@pytest.fixture
def packed(embedded):
    return lambda: [file["path"] for file in embedded("pack", "suite").data["files"]]


def test_the_same_bytes_give_the_same_digest_anywhere(digests, packed):
    before = digests()
    shutil.copytree("suite", "else where/renamed")
    write("else where/.gitignore", "*.py\n")
    os.utime("else where/renamed/router.py", (0, 0))
    Path("else where/renamed/router.py").chmod(0o600)
    assert digests("else where/renamed") == before
    assert packed() == ["router.py", "router_task.py", "tickets.jsonl"]


@pytest.mark.parametrize(
    ("change", "part"),
    [
        (lambda: replace("suite/router.py", "general", "other"), "subject"),
        (lambda: replace(WORKFLOW, "paths: [router.py]", "paths: [router.py]\n  version: 1.10"), "subject"),
        (lambda: replace("suite/tickets.jsonl", "general", "other"), "suite"),
        (lambda: Path("suite/router_task.py").chmod(0o755), "suite"),
        (lambda: write("suite/new.txt", ""), "suite"),
        (lambda: replace(WORKFLOW, "expectCases: 20", "expectCases: 19"), "suite"),
        (lambda: replace(WORKFLOW, "none]", "none, --epochs, 2]"), "suite"),
        (lambda: replace(WORKFLOW, "120", "120\n  env: {MODE: easy}"), "suite"),
        (lambda: replace(GATE, "0.9", "0.8"), "policy"),
    ],
)
def test_each_change_moves_its_own_digest_and_the_workflows(digests, change, part):
    before = digests()
    change()
    assert {name for name, digest in digests().items() if digest != before[name]} == {"workflow", part}


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"# A title\n---\n\n{text}\n\n",
        lambda text: text.replace("inspect", "Inspect").replace("preferred", "PREFERRED"),
        lambda text: text.replace("0.9", "'.90'").replace(": 20", ': "20"').replace("0.3.298", '"0.3.298"'),
        lambda text: text.replace("  entry", "  packages:\n  passAt: 1.0\n  entry").replace(
            "rules:", "repeats: all\nrules:"
        ),
    ],
)
def test_how_a_file_was_typed_and_a_default_spelt_out_change_no_digest(digests, retype):
    before = digests()
    for path in (WORKFLOW, GATE):
        write(path, retype(path.read_text()))
    assert digests() == before


def test_another_policy_beside_the_workflow_moves_no_suite_digest(digests):
    before = digests()
    strict = write("suite/strict.yaml", "rules: [{passRate: {min: 1}}]")
    assert digests() == before
    assert {name for name, one in digests("suite", "--gate", strict).items() if one != before[name]} == {
        "workflow",
        "policy",
    }


def test_ignored_files_secrets_and_our_own_output_stay_out(embedded, packed, monkeypatch):
    for name in (".env", "a/.env.local", ".git/HEAD", "__pycache__/x.pyc", "x.log", "a/y.log", "a/keep.log", "out/z"):
        write(f"suite/{name}", "x")
    write("suite/.gitignore", "*.log\r\n".encode("utf-8-sig"))
    write("suite/a/.gitignore", "!keep.log\n")
    write("suite/.evalledgerignore", "/out/\n")
    monkeypatch.setenv("EVALLEDGER_HOME", "suite/home")
    assert embedded("import", MIXED, "--bundle-only", "--out", "suite/a bundle").exit == 1
    extra = [".evalledgerignore", ".gitignore", "a/.gitignore", "a/keep.log"]
    assert packed() == [*extra, "router.py", "router_task.py", "tickets.jsonl"]


def test_a_link_inside_the_root_is_packed_as_what_it_leads_to(packed):
    write("suite/data/one.txt", "x")
    Path("suite/alias").symlink_to("data")
    Path("suite/two.txt").symlink_to("data/one.txt")
    assert {"alias/one.txt", "data/one.txt", "two.txt"} < set(packed())


def test_links_that_leave_and_special_files_are_refused_by_name(problems):
    write("suite/.env", "KEY=1")
    for name, target in {
        "away": write("outside.txt", "x").resolve(),
        "dead": "nothing",
        "env": ".env",
        "loop": ".",
    }.items():
        Path("suite", name).symlink_to(target)
    os.mkfifo("suite/pipe")
    assert [problem.split(":")[0] for problem in problems("pack")] == ["away", "dead", "env", "loop", "pipe"]


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("entry: router_task.py", "entry: ../outside.txt", 5),
        ("none]", "none, -T, data=../outside.txt]", 6),
        ("[router.py]", "[../outside.txt]", 9),
        ("gate.yaml", "../outside.txt", 14),
    ],
)
def test_a_reference_that_leaves_the_root_is_refused_by_name(problems, old, new, line):
    write("outside.txt", "x")
    replace(WORKFLOW, old, new)
    (problem,) = problems("pack")
    assert problem.startswith(f"evalledger.yaml:{line}: `../outside.txt` leaves the suite's root")


def test_a_config_that_loads_from_outside_the_root_is_refused(problems):
    write("suite/config.yaml", "tests: file://../tests.csv\n")
    write(WORKFLOW, "name: x\nrunner: {framework: promptfoo, version: 0.126.0, entry: config.yaml}\n")
    assert "`../tests.csv` leaves" in problems("pack")[0]


def test_a_root_above_the_workflow_brings_the_agent_in(embedded):
    shutil.move("suite", "project/evals")
    write("project/src/agent.py", "x")
    replace("project/evals/evalledger.yaml", "[router.py]", "[../src]\nroot: ..")
    parts = {file["path"]: file["part"] for file in embedded("pack", "project/evals").data["files"]}
    assert (parts["src/agent.py"], parts["evals/router.py"], len(parts)) == ("subject", "suite", 4)


def test_a_suite_has_a_limit_on_its_files(embedded, monkeypatch):
    monkeypatch.setattr(packing, "MAX_SUITE_FILES", 3)
    assert embedded("pack", "suite").exit == 0
    write("suite/one more", "")
    assert embedded("pack", "suite").error["code"] == "too_large"


def test_a_suite_has_a_limit_on_its_size(embedded):
    os.truncate(write("suite/one more", ""), packing.MAX_SUITE_BYTES + 1)
    assert "one more takes the suite past" in embedded("pack", "suite").error["message"]
