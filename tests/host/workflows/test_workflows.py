"""`init`, `pack` and `validate`, through the command line."""

import os
import shutil
from pathlib import Path

import pytest

from evalledger_host.workflows import packing
from tests.support.places import EXAMPLE, MIXED, write

WORKFLOW, GATE = Path("suite/evalledger.yaml"), Path("suite/gate.yaml")


@pytest.fixture(autouse=True)
def _suite():
    shutil.copytree(EXAMPLE, "suite")


@pytest.fixture
def digests(embedded):
    def of(folder="suite", *options):
        data = embedded("pack", folder, *options).data
        return {name: data[name] for name in ("workflow", "suite", "subject", "policy")}

    return of


@pytest.fixture
def packed(embedded):
    return lambda: [file["path"] for file in embedded("pack", "suite").data["files"]]


@pytest.fixture
def problems(embedded):
    def found(command="validate"):
        answer = embedded(command, "suite")
        assert answer.exit == 2
        return [f"{Path(one['file']).name}:{one['line']}: {one['message']}" for one in answer.error["problems"]]

    return found


def replace(path, old, new):
    text = Path(path).read_text()
    assert old in text
    write(path, text.replace(old, new))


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


def test_a_gate_file_that_nothing_names_and_a_hosted_model_are_pointed_out(embedded):
    replace(WORKFLOW, "gate: gate.yaml", "")
    replace(WORKFLOW, "none]", "openai/gpt-4o]")
    messages = " ".join(warning["message"] for warning in embedded("validate", "suite").data["warnings"])
    assert ("gate.yaml is not used" in messages, "no network" in messages) == (True, True)


def test_scalars_stay_as_they_were_typed(embedded):
    write(GATE, "rules:\n  - mustPass: {cases: [007, no, 1.10, 2026-01-02]}\n")
    answer = embedded("import", MIXED, "--gate", GATE, "--bundle-only")
    assert "not in the run: 007, no, 1.10, 2026-01-02;" in answer.data["gate"]["messages"][0]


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


def test_a_suite_has_limits(embedded, monkeypatch):
    monkeypatch.setattr(packing, "MAX_SUITE_FILES", 3)
    assert embedded("pack", "suite").exit == 0
    write("suite/one more", "")
    assert embedded("pack", "suite").error["code"] == "too_large"
    monkeypatch.setattr(packing, "MAX_SUITE_FILES", 4)
    os.truncate("suite/one more", packing.MAX_SUITE_BYTES + 1)
    assert "one more takes the suite past" in embedded("pack", "suite").error["message"]


def test_every_problem_is_reported_with_its_file_and_line(problems, home):
    replace(WORKFLOW, "router_task.py", "absent.py")
    replace(WORKFLOW, "timeoutSeconds", "timeoutSecs")
    replace(WORKFLOW, "expectCases: 20", "expectCases: many")
    replace(GATE, "0.9", "90")
    replace(GATE, "mustPass", "toxicity")
    assert problems() == [
        "evalledger.yaml:5: `absent.py` is not a file of the suite: it is absent or ignored",
        "evalledger.yaml:12: unknown key `timeoutSecs`; did you mean `timeoutSeconds`?",
        "evalledger.yaml:13: `expectCases`: expected a whole number (found 'many')",
        "gate.yaml:3: `rules.passRate.min`: write a share from 0 to 1, such as 0.9 (found '90')",
        "gate.yaml:4: unknown rule `toxicity`; here it can be passRate, mustPass, mean, latency, cost, provenance, "
        "regressions, nonInferior, review",
    ]
    assert not home.home.exists()


BOMB = "a: &a [x, x, x, x]\n" + "".join(
    f"{b}: &{b} [{f'*{a}, ' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "1: the file is empty"),
        ("name: x\nrules: []\n", "2: `rules`: a policy needs at least one rule"),
        ("name: x\n", "1: `rules` is required"),
        ("rules:\n  - {}\n", "2: `rules`: each list item holds exactly one rule"),
        ("rules:\n  - passRate: {min: 1\n", "3: not valid YAML"),
        ("rules:\n\t- passRate: {min: 1}\n", "2: not valid YAML"),
        ("rules:\n  - passRate: {min: 1, min: 0}\n", "2: `min` appears twice"),
        ("rules:\n  - passRate: {min: 1, score: }\n", "2: `score` has no value"),
        ("rules:\n  - passRate: {min: .nan}\n", "2: `rules.passRate.min`: write a plain number"),
        ("rules:\n  - pass_rate: {min: 1}\n", "2: unknown rule `pass_rate`; did you mean `passRate`?"),
        ("rules:\n  - mustPass: {cases: []}\n", "2: `rules.mustPass.cases`"),
        ("rules:\n  - provenance: {}\n", "2: `rules.provenance`: give at least one"),
        ("rules:\n  - mean: {score: s}\n", "2: `rules.mean`: give `min`, `max` or both"),
        ("rules:\n  - passRate: {min: 1}\n---\nrules: []\n", "3: not valid YAML"),
        ("name:\xa0x\nrules: []\n", "2: not valid YAML: mapping values are not allowed here; the file has no-break"),
        ("rules:\n  - provenance: {origin: executed, isolation: null}\n", "2: `isolation` has no value"),
        (
            "rules:\n  - passRate: 0.9\n",
            "2: `rules.passRate`: expected `key: value` pairs, with keys such as min, score",
        ),
        ("- a\n", "1: expected `key: value` pairs"),
        ("name: caf\xe9\n".encode("latin-1"), "None: not YAML text"),
        ('name: "\\ud800"\nrules: [{passRate: {min: 1}}]', "1: `name`"),
        ("rules: &a [*a]\n", "1: nested more than 20 deep"),
        ("rules: " + "[" * 5_000, "None: nested more than 20 deep"),
        (BOMB, "1: nested more than 20 deep, or past 50,000 values"),
        ("#" * (1 << 20) + "\n", "None: suite/gate.yaml is past the limit"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_a_policy_that_could_pass_by_accident_is_refused(problems, text, expected):
    write(GATE, text)
    (problem,) = problems()
    assert problem.startswith(f"gate.yaml:{expected}")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("0.3.298", "latest", "4: `runner.version`: write one exact version"),
        ("framework: inspect", "framework: remote", "3: name the suite's own framework"),
        ("  entry", "  packages: [evil @ file:///x, --index-url=x]\n  entry", "5: `evil @ file:///x` is not a package"),
        ("none]", "none, --log-dir, x]", "6: remove `--log-dir`"),
        (
            "120",
            "120\n  env: {OPENAI_API_KEY: sk-123}",
            "13: `OPENAI_API_KEY` looks like a secret",
        ),
        ("120", "120\n  env: {EOS_TOKEN: </s>, TOKEN: sk-1234567890abcdef}", "13: `TOKEN` looks like a secret"),
        ("none]", "none, -M, api_key=sk-123]", "6: `api_key` looks like a secret"),
        ("--model, none", "--model none", "6: `--model none` is one argument"),
        ("router_task.py", "router_task.py@rooting", "5: `router_task.py` has no task `rooting`"),
        ("expectCases: 20", "expectCases:", "13: `expectCases` has no value"),
        ("gate: gate.yaml", "gate: gone.yaml", "14: there is no file `gone.yaml`"),
        ("gate: gate.yaml", "root: ../elsewhere", "14: `root` must be a folder above or below"),
    ],
)
def test_what_cannot_be_run_is_refused_before_anything_is(problems, home, old, new, expected):
    replace(WORKFLOW, old, new)
    assert problems() == problems("run")
    assert problems()[0].startswith(f"evalledger.yaml:{expected}")
    assert "sk-123" not in "".join(problems())
    assert not home.postgres.exists()


def test_rules_that_this_suite_could_never_meet_are_reported(problems):
    replace(WORKFLOW, "expectCases: 20", "expectCases: 2")
    write(GATE, GATE.read_text() + "  - provenance: {subject: separate}\n  - cost: {maxUsd: 1}\n")
    assert [problem[:11] for problem in problems() if "never be met" in problem] == [
        f"gate.yaml:{line}" for line in (4, 5, 6)
    ]


def test_a_limit_without_a_plan_is_pointed_out(embedded):
    replace(WORKFLOW, "none]", "none, --limit=5]")
    assert embedded("validate", "suite").data["warnings"] == []
    replace(WORKFLOW, "expectCases: 20", "")
    assert "count as missing" in embedded.text("validate", "suite").out


def test_init_finds_the_suite_and_writes_files_that_validate(embedded, sandbox):
    WORKFLOW.unlink()
    GATE.unlink()
    Path("suite/.venv").mkdir()
    Path("suite/.venv/python").symlink_to("/usr/bin/env")
    assert embedded("init", "suite").data["sandbox"] == "required"
    assert embedded("validate", "suite").exit == 0
    parts = {file["path"]: file["part"] for file in embedded("pack", "suite").data["files"]}
    assert [path for path, part in parts.items() if part == "subject"] == ["router.py"]


def test_init_says_what_a_machine_without_a_sandbox_gives_up_and_overwrites_nothing(embedded, monkeypatch):
    gate = GATE.read_text()
    assert embedded("init", "suite").error["code"] == "already_exists"
    WORKFLOW.unlink()
    monkeypatch.setenv("PATH", "")
    assert "can read your files" in embedded.text("init", "suite").out
    assert ("sandbox: preferred" in WORKFLOW.read_text(), GATE.read_text()) == (True, gate)


def test_init_without_a_suite_says_so(embedded):
    assert embedded("init", write("empty/notes.py", "def task(): ...").parent).error["code"] == "suite_not_found"
