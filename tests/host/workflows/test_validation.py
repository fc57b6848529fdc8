"""What `validate` refuses or warns of, in a workflow and in its policy."""

import pytest

from evalledger_host.runners import RUNNERS
from evalledger_host.workflows.projects import CONVENTIONS
from tests.host.workflows.support import GATE, WORKFLOW, replace
from tests.support.paths import MIXED, write

pytestmark = pytest.mark.usefixtures("example_suite")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [("gate: gate.yaml", "", "gate.yaml is not used"), ("none]", "openai/gpt-4o]", "no network")],
    ids=["a gate file that nothing names", "a hosted model without its key"],
)
def test_a_likely_mistake_is_a_warning(embedded, old, new, words):
    replace(WORKFLOW, old, new)
    messages = " ".join(warning["message"] for warning in embedded("validate", "suite").data["warnings"])
    assert words in messages


def test_scalars_stay_as_they_were_typed(embedded):
    write(GATE, "rules:\n  - mustPass: {cases: [007, no, 1.10, 2026-01-02]}\n")
    answer = embedded("import", MIXED, "--gate", GATE, "--bundle-only")
    assert "not in the run: 007, no, 1.10, 2026-01-02;" in answer.data["gate"]["messages"][0]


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
        "regressions, nonInferior, "
        "meanNonInferior, costRatio, latencyRatio, review, agreement",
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
        ("rules:\n  - mustPass: {cases: []}\n", "2: `rules.mustPass`: say which cases must pass"),
        ("rules:\n  - provenance: {}\n", "2: `rules.provenance`: give at least one"),
        ("rules:\n  - mean: {score: s}\n", "2: `rules.mean`: give `min`, `max` or both"),
        ("rules:\n  - passRate: {min: 1}\n---\nrules: []\n", "3: not valid YAML"),
        ("name:\xa0x\nrules: []\n", "2: not valid YAML: mapping values are not allowed here; the file has no-break"),
        ("rules:\n  - provenance: {origin: executed, isolation: null}\n", "2: `isolation` has no value"),
        (
            "rules:\n  - passRate: 0.9\n",
            "2: `rules.passRate`: expected `key: value` pairs, with keys such as where, whereNot, each, min, score",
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


def test_every_runner_has_its_project_conventions():
    """Without them, the `.env` files that its framework loads would go unnoticed."""
    assert set(CONVENTIONS) == set(RUNNERS)
