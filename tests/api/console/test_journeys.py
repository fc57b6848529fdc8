"""What people come to the console to do, in a real browser."""

import json
import re
import sys
import threading

import pytest
import yaml
from playwright.sync_api import expect

from tests.support.console import field, follow, press
from tests.support.fake_tool import FOUND, REASONED, structured, verdict
from tests.support.grading_driver import judge, plan, reply_as_judge, validator
from tests.support.paths import REPOSITORY, write
from tests.support.releases import imported, policy

pytestmark = pytest.mark.slow

GROUNDED = REPOSITORY / "examples" / "grounded-answers"
TOOL = "tool:handbook/check-answer"


@pytest.fixture
def handbook(served, team, sandbox):
    """A worker with the example's MCP server, which is built on the official SDK, and one run of a small agent."""
    connectors = yaml.safe_load((GROUNDED / "config.yaml").read_bytes())["connectors"]
    connectors["handbook"]["command"] = [sys.executable, str(GROUNDED / "handbook_server.py")]
    file = served.configure(connectors=connectors, teams={})
    team.register(file, reported=True)
    team.admin.grading.change_allowance({"allow": [TOOL]})
    team.worker("worker", "--config", file)
    questions = {"days": "How much paid holiday do I get?", "meal": "What is covered for a meal on a trip?"}
    write(
        "suite/questions.jsonl",
        "".join(json.dumps({"id": key, "input": text}) + "\n" for key, text in questions.items()),
    )
    # The first question is answered last, so the rows are not in the dataset's order.
    write("suite/agent.py", "import sys, time\ntime.sleep('holiday' in sys.stdin.read())\nprint('It is 28.')")
    subject = {"name": "agent", "paths": ["agent.py"], "command": ["python", "agent.py"]}
    workflow = {
        "name": "handbook-agent",
        "runner": {"framework": "dataset", "entry": "questions.jsonl"},
        "subject": subject,
    }
    write("suite/evalledger.yaml", json.dumps(workflow))
    gate = policy({"passRate": {"score": "supported", "min": 1}})
    assert served.cli("run", "suite", "--managed", "--gate", gate).data["status"] == "succeeded"
    served.save(judge("faithful", "{{output}} {{evidence}}"))
    return connectors["handbook"]["tools"]["check-answer"]["schemaHash"]


def test_a_validator_is_picked_mapped_sampled_and_then_enriches_a_run_for_a_judge(handbook, served, team, visit):
    page = visit()
    follow(page, "Evaluators", ".side")
    follow(page, "New evaluator")
    field(page, "id").fill("handbook")
    field(page, "score_name").fill("supported")
    press(page, "Next")
    field(page, "search").fill("nothing like it")
    expect(page.locator("#picker")).to_contain_text("No allowed tool matches")
    field(page, "search").fill(f" {TOOL} ")
    expect(page.locator("#picker h3")).to_have_text("handbook")
    press(page, f"Pick {TOOL}")
    expect(page.locator("#picked")).to_contain_text(handbook)
    expect(page.locator(".argument")).to_contain_text(["question" + "mandatory", "answer" + "mandatory"])
    page.get_by_label("Argument question").fill("/input")
    page.get_by_label("Argument answer").fill("/output")
    field(page, "timeout").fill("20000")
    expect(page.locator("#document")).to_contain_text('"timeoutMs": 20000')
    press(page, "Next")
    submitted = json.loads(page.locator("#document pre").inner_text())
    press(page, "Save")
    assert team.admin.evaluators.get("handbook").evaluator.model_dump(exclude_defaults=True) == submitted
    assert submitted["toolValidator"]["arguments"]["answer"] == {"fromPointer": "/output"}

    press(page, "Show its answers")
    page.get_by_label("days").check()
    press(page, "Sample the ticked answers")
    expect(page.locator("#pass")).to_contain_text("1 answered")
    follow(page, "days")
    expect(page.locator("#evidence")).to_contain_text("The section has every figure.")

    may_answer = threading.Event()
    served.model.behave = lambda call: (may_answer.wait(120), reply_as_judge(call))
    follow(page, "Runs", ".side")
    follow(page, "Start a run")
    page.get_by_label("faithful", exact=True).check()
    page.get_by_label("Evidence for faithful").select_option("enrichment")
    expect(page.locator("#readiness")).to_contain_text("the plan has none")
    field(page, "use:handbook").check()
    page.get_by_label("Evidence for handbook").select_option("enriches")
    expect(page.locator("#readiness header")).to_have_text("Readiness" + "Ready")
    shown = json.loads(page.locator("#plan pre").inner_text())
    assert shown == plan(enrichment="handbook", dependents=["faithful"])
    press(page, "Start the run")
    page.evaluate("window.neverLoadedAgain = true")
    expect(page.locator(".stage")).to_contain_text(["1 passed1 failed", "2 running"], use_inner_text=False)
    expect(page.locator(".verdict h2")).to_contain_text("Running")
    may_answer.set()
    expect(page.locator(".verdict")).to_contain_text("The pass rate of supported is 50%")
    expect(page.locator("[data-live]")).to_have_count(0)
    assert page.evaluate("window.neverLoadedAgain")

    follow(page, "meal", "#failing")
    run = team.admin.runs.get("latest")
    rows = {shown.answer.label: shown.row.index for shown in team.admin.runs.rows(run.run_id, answers=True).items}
    found = team.admin.evidence.of_execution(run.selected_pass, rows["meal"], "handbook")
    (call,), evidence = found.evidence.calls, page.locator("#evidence")
    for text in ("Complete", found.execution.evidence, "does not say 28", "expenses", call.trace_id, "It is 28."):
        expect(evidence).to_contain_text(text)
    follow(page, call.span_id, "#evidence")
    expect(page.locator("main")).to_contain_text("Returned")
    assert all(b"usedSourceIds" in body for *_, body in served.model.seen)
    assert len(served.model.seen) == 2


def test_the_failing_answer_and_its_evidence_are_two_clicks_from_the_list_and_a_regrade_can_replace_them(
    served, team, visit
):
    served.worker()
    served.save(validator())
    gate = policy({"passRate": {"score": "sources", "min": 1}})
    served.answers("good", "bad one", options=["--plan", served.file(plan("sources")), "--gate", gate])
    page = visit()
    page.get_by_label("Verdict").select_option("pass")
    press(page, "Filter")
    expect(page.locator("main")).to_contain_text("No run matches")
    page.get_by_label("Verdict").select_option("fail")
    press(page, "Filter")
    expect(page.locator(".plot .mark.bad")).to_have_count(1)

    follow(page, "dataset-import", "table")
    follow(page, "case-1")
    for text in ("bad one", REASONED, FOUND):
        expect(page.locator("main")).to_contain_text(text)

    served.tool.replies["bad one"] = structured(verdict(1))
    page.goto(f"/console/runs/{served.run}/regrade")
    expect(field(page, "use:sources")).to_be_checked()
    team.admin.grading.set_capture({"capture": "off"})
    press(page, "Start grading")
    expect(page.get_by_role("alert").first).to_contain_text("not ready")
    expect(page.locator("#readiness")).to_contain_text("A validator needs full capture")
    team.admin.grading.set_capture({"capture": "full"})
    press(page, "Start grading")
    press(page, "Select this grading pass")
    press(page, "Decide again")
    expect(page.locator(".verdict h2")).to_contain_text([re.compile("^Pass"), re.compile("^Fail")])
    follow(page, "Cost (7 d)", ".side")
    expect(page.locator(".tile").first).to_contain_text("at least $0.008")
    expect(page.locator(".unknown-block")).to_have_count(1)


def test_a_reviewer_labels_the_worst_answer_first(finished, team, visit):
    page = visit(team.token("developer", "reviewer", "releaser"))
    follow(page, "Review", ".side")
    follow(page, "dataset-import")
    expect(page.locator("form.card h2")).to_have_text("c1")
    field(page, "comment").fill("The grader is too strict.")
    press(page, "It passes")
    expect(page.locator("form.card h2")).to_have_text("c0")
    (label,) = team.admin.labels.page(finished).items
    assert (label.row, label.passed, label.comment) == (1, True, "The grader is too strict.")


def test_a_proposal_is_approved_only_by_a_second_person(finished, team, visit):
    page = visit(team.token("developer", "reviewer", "releaser"))
    follow(page, "Proposals", ".side")
    follow(page, "New proposal")
    field(page, "new_gate").fill("release")
    field(page, "run").select_option(finished)
    page.get_by_label("A policy that I write here").check()
    field(page, "typed").fill(mistyped := "name: release\nrules:\n  - passRat: {min: 0.5}")
    press(page, "Propose it")
    expect(page.get_by_role("alert").first).to_contain_text("did you mean passRate?")
    expect(field(page, "typed")).to_have_value(mistyped)
    field(page, "typed").fill(mistyped.replace("Rat", "Rate"))
    press(page, "Propose it")
    expect(page.locator("#policy")).to_contain_text("At least 50% of the cases must pass.")
    press(page, "Mark as reviewed")
    expect(page.locator("#effects")).to_contain_text("cannot approve it")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)

    second = visit(team.token("releaser"))
    second.goto(page.url)
    for step in ("Approve", "Publish", "Activate"):
        press(second, step)
    expect(second.locator("#standing .status")).to_have_text("Active")
    assert [(gate.gate, gate.governed) for gate in team.admin.gates.page().items] == [("release", True)]


@pytest.fixture
def finished(served):
    return imported(served.cli, "+-").data["runId"]


def test_changed_answers_stand_side_by_side_without_javascript(served, visit):
    imported(served.cli, "++-")
    run = imported(served.cli, "+-+").data["runId"]
    page = visit(java_script_enabled=False)
    page.goto(f"/console/runs/{run}")
    follow(page, "Compare")
    expect(page.locator(".verdict")).to_contain_text("1 case regressed")
    expect(page.locator(".card:has(.columns) > header")).to_contain_text(["c1Regressed", "c2Improved"])
    expect(page.locator(".columns pre")).to_contain_text(["ok", "no", "no", "ok"])


def test_the_theme_can_be_switched_and_is_remembered(visit):
    page, colours = visit(color_scheme="dark"), []
    for _ in range(2):
        colours.append(page.evaluate("getComputedStyle(document.body).color"))
        page.get_by_label("Switch between light and dark").press("Enter")
        page.reload()
    assert colours == ["rgb(228, 231, 238)", "rgb(27, 32, 48)"]
