"""A run has one verdict, wherever it is read."""

import re
from pathlib import Path

import pytest
from junitparser import JUnitXml

import evalledger
from tests.support.console import ConsoleClient
from tests.support.grading_driver import assertion, plan
from tests.support.paths import CANCELLED, write
from tests.support.releases import NO_REGRESSION, imported, matrix, policy

EXITS = {"pass": 0, "fail": 1, "inconclusive": 3}
VERDICTS = tuple(EXITS)
POLITE = {"passRate": {"min": 1, "score": "polite"}}


def rate(least, **more):
    return policy({"passRate": {"min": least}}, **more)


def make_runs(grading_driver, monkeypatch):
    """Gives each run's name, its id and its right verdict. The command that last decided it must have agreed."""
    cli, made = grading_driver.cli, {}

    def expect(name, verdict, answer):
        assert (answer.exit, answer.data["gate"]["verdict"]) == (EXITS[verdict], verdict), name
        made[name] = answer.data["runId"], verdict

    def graded(*outputs):
        return grading_driver.answers(
            *outputs, options=["--managed", "--plan", grading_driver.file(plan("polite")), "--gate", policy(POLITE)]
        )

    def again(first, *options):
        return cli("gate", first.data["runId"], *options)

    grading_driver.save(assertion("polite", "/output", "contains", value="please"))
    grading_driver.save(assertion("polite", "/output", "contains", value="thanks"))
    expect("a pass that allows a failure", "pass", imported(cli, "++-", "--gate", rate(0.5)))
    expect("cancelled", "inconclusive", cli("import", CANCELLED, "--gate", rate(0)))
    expect("graded", "pass", graded("please"))
    expect("failed by a graded score", "fail", graded("please", "no"))
    for name, verdict, output in (("regraded up", "pass", "thanks"), ("regraded down", "fail", "please do")):
        first = graded(output)
        grading_driver.grade(plan("polite@2"), "--select")
        expect(name, verdict, again(first))
    stricter = again(imported(cli, "+-", "--gate", rate(0.5)), "--gate", rate(1))
    expect("decided more strictly, and then again", "fail", again(stricter))
    expect("decided more loosely", "pass", again(imported(cli, "+-", "--gate", rate(1)), "--gate", rate(0.5)))
    for name, verdict, marks, scorer in (
        ("changed grader", "inconclusive", "--", "equals"),
        ("regressed", "fail", "++", "contains"),
    ):
        baseline = imported(cli, marks, "--scorer", scorer).data["runId"]
        expect(name, verdict, imported(cli, "+-", "--gate", policy(NO_REGRESSION), "--baseline", baseline))
    models = {"old": "+++++", "new": "+++--"}
    expect("several variants", "fail", cli("import", *matrix(models), "--gate", rate(0.8)))
    expect("pooled variants", "pass", cli("import", *matrix(models), "--gate", rate(0.8, variants="pooled")))
    with monkeypatch.context() as patch:
        patch.setenv("EVALLEDGER_HOME", str(Path("stolen").resolve()))
        key = cli("host", "key").data
        cli("host", "enrol", key["file"])
        tainted = imported(cli, "++", "--gate", rate(1)).data["runId"]
    cli("host", "revoke", key["keyId"], "--from", 0)
    return made | {"tainted": (tainted, "inconclusive")}


def the_one(found):
    (only,) = found
    return only


def from_the_commands(cli, run):
    cli("report", run, "--junit", "r.xml", "--markdown", "r.md")
    (suite,) = JUnitXml.fromfile("r.xml")
    gate = next(case for case in suite if case.name == "gate")
    checked, attested = cli("check", run, "--gate", "release"), cli("attest", run).data["statement"]["predicate"]
    verdicts = {
        "show": cli("show", run).data["gate"]["verdict"],
        "show, as text": cli.text("show", run).out.split()[0].lower(),
        "runs": the_one(
            one["gate"]["verdict"] for one in cli("runs", "--limit", 100).data["runs"] if one["runId"] == run
        ),
        "check": the_one(verdict for verdict, code in EXITS.items() if code == checked.exit),
        "markdown": re.match(r"### (\w+)", Path("r.md").read_text())[1].lower(),
        "junit": gate.result[0].message if gate.result else "pass",
        "attestation": attested["verdict"],
    }
    is_green = {"junit": not (suite.failures or suite.errors), "attestation": attested["mayShip"]}
    return verdicts, is_green


def from_the_server(team, visitor, run):
    def is_listed(verdict):
        return run in [one.run_id for one in team.admin.runs.page(verdict=verdict).items]

    return {
        "sdk": team.admin.wait(run).gate.verdict,
        "sdk's filter": the_one(filter(is_listed, VERDICTS)),
        "api": team.http("GET", f"/api/v1/runs/{run}").json()["gate"]["verdict"],
        "console": re.search(r'class="verdict .*?<h2>(\w+)', visitor.get(f"/runs/{run}").text, re.S)[1].lower(),
        "console's filter": the_one(one for one in VERDICTS if run in visitor.get(f"/runs?verdict={one}").text),
    }


@pytest.mark.slow
def test_a_dozen_runs_each_have_one_verdict_everywhere(served, team, monkeypatch):
    served.worker()
    cli, visitor, runs = served.cli, ConsoleClient(team), make_runs(served, monkeypatch)
    cli("trust", "export", "--out", "trust.json")
    for name, (run, verdict) in runs.items():
        said, is_green = from_the_commands(cli, run)
        said |= from_the_server(team, visitor, run)
        if name != "tainted":  # Its bundle does not verify at all.
            team.admin.export(run, run)
            said["verify"] = cli("verify", run, "--trust", "trust.json").data["gate"]["verdict"]
            said["sdk's verify"] = evalledger.verify(run, trust="trust.json").run.gate.verdict
        if baseline := team.admin.runs.get(run).baseline:
            said["compare"] = cli("compare", baseline, run).data["gate"]["verdict"]
        assert said == dict.fromkeys(said, verdict), name
        assert is_green == dict.fromkeys(is_green, verdict == "pass"), name
    assert (len(runs), cli("audit").exit) == (13, 0)


@pytest.mark.slow
def test_the_console_shows_a_failed_graded_score_in_its_cases_and_its_comparison(served, team):
    served.save(assertion("polite", "/output", "contains", value="please"))
    options = ["--scorer", "contains", "--plan", served.file(plan("polite")), "--gate", policy(POLITE)]
    before, after = (
        served.answers(*({"output": output, "expected": "ok"} for output in ("ok please", last)), options=options).data[
            "runId"
        ]
        for last in ("ok, please", "ok")
    )
    visitor = ConsoleClient(team)

    def cases(query):
        table = visitor.get(f"/runs/{after}/cases{query}").text.partition("<tbody>")[2]
        return re.findall(r"(Passed|Failed|Unscored).*?(case-\d)", table, re.S)

    assert cases("") == [("Failed", "case-1"), ("Passed", "case-0")]
    assert cases("?failing=true") == [("Failed", "case-1")]
    compared = visitor.get(f"/compare?baseline={before}&candidate={after}").text
    assert re.search(r'class="verdict .*?<h2>(\w+)', compared, re.S)[1] == "Fail"


@pytest.mark.slow
def test_the_consoles_decide_again_keeps_the_latest_policy(served, team):
    served.worker()
    run = imported(served.cli, "+-", "--gate", rate(0.5)).data["runId"]
    strict = served.cli("gate", run, "--gate", rate(1)).data
    assert ConsoleClient(team).post(f"/runs/{run}", do="decide").status_code == 303
    view = team.admin.wait(run)
    assert (view.gate.verdict, view.policy) == ("fail", strict["policy"])
    assert view.decision != strict["decisionId"]


def test_each_variants_figures_are_given_with_its_label(cli):
    options = ["import", *matrix({"old": "+++++", "new": "+++--"}), "--gate", rate(0.8)]
    for more in (["--bundle-only"], ["--markdown", "r.md"]):
        shown = cli.text(*options, *more).out
        assert "in variant `new: Route {{text}}`, the pass rate is 60%" in shown
        assert "old: Route {{text}}  5 of 5 rows passed; pass rate 100%" in shown
    assert "| `variant new: Route {{text}}` | `3 of 5 rows passed; pass rate 60%` |" in Path("r.md").read_text()
    variants = cli("show").data["variants"]
    assert [(one["label"][:3], one["passed"], one["failed"]) for one in variants] == [("old", 5, 0), ("new", 3, 2)]


def test_providers_that_share_an_id_are_not_pooled(cli):
    answer = cli("import", *matrix({"model": "+++++", "model'": "+++--"}), "--gate", rate(0.8), "--out", "bundle")
    labels = [(one["label"].partition(":")[0], one["passed"]) for one in answer.data["variants"]]
    assert (answer.exit, labels, cli("verify", "bundle").exit) == (1, [("model", 5), ("#2, model", 3)], 0)


def test_saved_answers_of_several_models_to_one_case_are_not_pooled(cli):
    def variants(rows):
        write(
            "answers.csv",
            "id,input,expected,output,Model\n" + "".join(f"{case},q,ok,{said},{by}\n" for case, said, by in rows),
        )
        answer = cli("import", "answers.csv", "--scorer", "equals", "--expect-cases", len(rows))
        return [(one["label"], one["passed"]) for one in answer.data["variants"]]

    assert variants([("a", "ok", "old"), ("a", "no", "new")]) == [("old", 1), ("new", 0)]
    assert variants([("a", "ok", "small"), ("b", "no", "large")]) == []
