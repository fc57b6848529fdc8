"""A plan's readiness for one run or workflow, the values of a sample, and the list of uploaded workflows."""

import json

import pytest

from evalledger_kernel.paging import all_items
from evalledger_schemas.errors import BadInputError
from tests.support.grading_driver import CHECK, assertion, judge, plan, reply_as_judge, validator
from tests.support.paths import DATASET, write
from tests.support.releases import imported, policy

READERS = (
    assertion("arguments", "/tool_calls/0/arguments"),
    assertion("called", "/tool_calls", "called", value=CHECK),
    assertion("has-source", "/evidence/sources/0"),
    assertion("messages", "/evidence/messages/0"),
    assertion("there", "/output"),
)


def faults(readiness):
    found = [(one.evaluator_id, one.code) for one in readiness.checks if not one.ok]
    assert readiness.ready == (not found)
    return found


def suite(name, subject=None, **more):
    """Writes a suite of one question, and returns its folder."""
    write(f"{name}/questions.jsonl", json.dumps({"id": name, "input": "why", "expected": "so"}))
    write(f"{name}/agent.py", "print('so')")
    subject = {"name": "agent", **(subject or {"paths": ["agent.py"], "command": ["python", "agent.py"]})}
    runner = {"framework": "dataset", "entry": "questions.jsonl", "scorer": "equals"}
    write(f"{name}/evalledger.yaml", json.dumps({"name": name, "runner": runner, "subject": subject, **more}))
    return name


def uploaded(team, folder, **options):
    return team.admin.runs.get(team.admin.submit(folder, **options).run_id).workflow


def test_an_imported_run_has_no_calls_to_read_but_an_enrichment_gives_evidence(served, team):
    team.register(served.configure(team=team.name), reported=True)
    served.save(validator(), *READERS)
    served.answers("good")

    def check(*judges, **more):
        return faults(team.admin.grading.readiness(plan(*judges, **more), run=served.run))

    assert check("called", "there") == [("called", "evidence_unavailable")]
    assert check(enrichment="sources", dependents=["called", "has-source"]) == []
    assert check(enrichment="sources", dependents=["messages"]) == [("messages", "evidence_unavailable")]
    answer = served.cli("ready", "--evaluator", "called", "--run", "latest")
    assert (answer.exit, "imported results have none" in answer.data["checks"][-1]["remedy"]) == (2, True)


@pytest.mark.slow
def test_a_workflow_has_the_evidence_that_capture_and_its_subject_allow(served, team):
    served.save(*READERS)
    local, deployed = (
        uploaded(team, folder)
        for folder in (suite("local"), suite("deployed", {"url": served.model.url, "version": "1"}))
    )

    def unready(level, workflow):
        team.admin.grading.set_capture({"capture": level})
        readiness = team.admin.grading.readiness(plan("arguments", "called", "has-source"), workflow=workflow)
        return [name for name, _ in faults(readiness)]

    assert unready("full", local) == unready("full", None) == ["has-source"]
    assert unready("metadata", local) == ["arguments", "has-source"]
    assert unready("off", local) == unready("off", None) == ["arguments", "called", "has-source"]
    assert unready("full", deployed) == ["arguments", "called", "has-source"]
    assert len(team.admin.grading.readiness(plan("called")).unchecked) == 2


@pytest.mark.slow
def test_a_score_that_the_gate_reads_must_come_from_the_plan_or_the_rows(served, team):
    served.save(assertion("there", "/output"), assertion("other", "/output"))
    gate = policy(*({"passRate": {"score": name, "min": 1}} for name in ("contains", "there")))
    run = imported(served.cli, "+", "--gate", gate).data["runId"]
    assert faults(team.admin.grading.readiness(plan("there"), run=run)) == []
    lacking = team.admin.grading.readiness(plan("other"), run=run)
    assert (faults(lacking), "`there`" in lacking.checks[-1].remedy) == ([(None, "score_missing")], True)

    token = team.token(permissions={"evaluation.read"})
    seen = team.http("POST", "/api/v1/grading/readiness", token, json=plan("other"), params={"run": run})
    assert (seen.json()["ready"], "rule 2" in seen.text, "there" in seen.text) == (False, True, False)

    gate = policy({"agreement": {"score": "contains", "minKappa": 0.5}})
    run = imported(served.cli, "+", "--gate", gate).data["runId"]
    assert faults(team.admin.grading.readiness(plan("there"), run=run)) == [(None, "score_missing")]


def test_a_workflow_that_has_not_run_lacks_the_score_of_its_own_plan_and_may_have_any_other(served, team):
    served.save(assertion("there", "/output"), assertion("other", "/output"))
    gate = policy(*({"passRate": {"score": name, "min": 1}} for name in ("equals", "there")))
    workflow = uploaded(team, suite("graded", grading=plan("there")), gate=gate)
    lacking = team.admin.grading.readiness(plan("other"), workflow=workflow)
    assert (faults(lacking), ["`equals`" in words for words in lacking.unchecked]) == (
        [(None, "score_missing")],
        [True],
    )
    with pytest.raises(BadInputError, match="either a run or a workflow"):
        team.admin.grading.readiness(plan("other"), workflow=workflow, run="latest")


@pytest.mark.slow
def test_a_finished_run_shows_which_scores_and_calls_its_workflow_has(grading_driver, cli, sandbox):
    grading_driver.save(*READERS)
    gate = policy({"passRate": {"score": "equals", "min": 1}})
    exits = []
    for level in ("full", "off"):
        cli("config", "capture", level)
        run = cli("run", suite(level), "--managed", "--gate", gate).data
        exits.append(cli("ready", "--evaluator", "called", "--run", run["runId"]).exit)
    assert exits == [0, 2]
    answer = cli("ready", "--evaluator", "there", "--workflow", run["workflow"])
    assert (answer.exit, answer.data["checks"][-1]["check"], answer.data["unchecked"]) == (0, "gate_score", [])
    gate = policy({"passRate": {"score": "absent", "min": 1}})
    workflow = cli("run", suite("off"), "--managed", "--gate", gate).data["workflow"]
    assert cli("ready", "--evaluator", "there", "--workflow", workflow).exit == 2


@pytest.mark.slow
def test_a_sample_has_its_values_for_those_who_may_inspect_it_until_they_are_erased(served, team):
    served.worker()
    tones = {"type": "categorical", "categories": [{"label": "rude", "value": 0}, {"label": "kind", "value": 1}]}
    served.save(validator(), judge(score=tones | {"passAt": 1}), assertion("there", "/output"))
    served.model.behave = lambda call: reply_as_judge(call, '{"reasoning": "curt", "value": "rude"}')
    served.answers("good")
    sample = served.cli("sample", served.run, "--row", 0, "--plan", served.file(plan("sources", "judge", "there")))

    def values(token=...):
        listed = team.http("GET", f"/api/v1/passes/{sample.data['passId']}/executions", token).json()["items"]
        assert [one["value"] for one in listed] == [None] * 3
        return [one.get("sampled") for one in listed]

    passing, rude = (
        {"value": "1", "category": None, "passed": True},
        {"value": "0", "category": "rude", "passed": False},
    )
    assert values() == [passing, rude, passing]
    assert values(team.token(permissions={"evaluation.read", "evaluation.content.read"})) == [None, rude, passing]
    assert values(team.token(permissions={"evaluation.read"})) == [None] * 3
    assert served.cli("audit").exit == 0
    team.admin.runs.erase(served.run)
    assert values() == [None] * 3


def test_each_uploaded_workflow_is_listed_once_with_its_last_run(served, team):
    first = uploaded(team, DATASET)
    others = [uploaded(team, suite(name)) for name in ("Straße", "second")]
    again = team.admin.runs.request(first, "again").run_id
    served.answers("an import has no suite")
    listed = list(all_items(team.admin.workflows.page, limit=2))
    assert ([one.workflow for one in listed], listed[0].last_run.run_id) == ([first, *others[::-1]], again)
    for search in ("STRASSE", others[0], others[0][7:19]):
        assert [one.workflow for one in team.admin.workflows.page(search=search).items] == others[:1]
