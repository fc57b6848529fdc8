"""Starting a run, regrading one and trying an evaluator, in a real browser: what a form shows is what is sent."""

import json

import pytest
from playwright.sync_api import expect

from evalledger_kernel.events.envelope import read_admitted
from tests.support.cli import eventually
from tests.support.console import ConsoleClient, field, follow, press
from tests.support.grading_driver import assertion, judge, plan, reply_as_judge, validator
from tests.support.many_runs import record, small_run
from tests.support.paths import DATASET
from tests.support.releases import NO_REGRESSION, policy

pytestmark = pytest.mark.slow


def requested(team, page):
    """Returns the evaluators of the grading pass that the page shows."""
    stages = team.admin.passes.get(page.url[-32:]).stages
    return [(stage.evaluator.evaluator_id, stage.evaluator.version, stage.role) for stage in stages]


def test_regrade_runs_only_what_is_ticked_and_says_what_the_plan_lacks(served, team, visit):
    team.register(served.configure(team=team.name), reported=True)
    served.save(validator(), assertion("cited", "/evidence/sources/0"), assertion("there", "/output"))
    gate = policy({"passRate": {"score": "there", "min": 1}})
    first = served.file(plan("there", enrichment="sources", dependents=["cited"]))
    served.answers("good", options=["--plan", first, "--gate", gate])
    regrade = f"/console/runs/{served.run}/regrade"

    page = visit()
    page.goto(regrade)
    readiness = page.locator("#readiness")
    expect(readiness.locator("header")).to_have_text("Readiness" + "Ready")
    field(page, "use:sources").uncheck()
    expect(readiness).to_contain_text("cited takes its evidence from the enrichment, and the plan has none")
    field(page, "from:cited").select_option("generation")
    expect(readiness).to_contain_text("sources, which only an enrichment finds")
    field(page, "anyway").check()
    field(page, "use:there").uncheck()
    press(page, "Start grading")  # The tick excused another plan's fault.
    expect(page.get_by_role("alert").first).to_contain_text("not ready")
    expect(readiness).to_contain_text("The gate reads the score there, which this plan does not give")

    page.route("**/regrade", lambda route: route.continue_() if route.request.is_navigation_request() else None)
    field(page, "use:cited").uncheck()
    field(page, "use:there").check()
    served.save(assertion("there", "/input"))
    expect(readiness).to_be_hidden()
    press(page, "Start grading")  # No refresh has arrived, and the evaluator has a new version.
    assert requested(team, page) == [("there", 1, "judge")]

    plain = visit(java_script_enabled=False)
    plain.goto(regrade)
    expect(plain.locator("#readiness")).to_contain_text("Its latest version is v2")
    expect(plain.locator("#plan pre")).to_be_visible()
    for name in ("sources", "cited"):
        field(plain, f"use:{name}").uncheck()
    field(plain, "version:there").select_option("2")
    expect(plain.locator("#plan pre")).to_be_hidden()
    press(plain, "Check readiness")
    assert json.loads(plain.locator("#plan pre").inner_text()) == plan("there@2")
    press(plain, "Start grading")
    assert requested(team, plain) == [("there", 2, "judge")]


def test_regrade_starts_from_the_selected_grading_pass_and_offers_it_after_a_hundred_samples(served, team):
    served.save(assertion("there", "/output"))
    served.answers(*["good"] * 7, options=["--plan", served.file(plan("there"))])
    for number in range(1, 102):
        rows = [row for row in range(7) if number >> row & 1]
        team.admin.passes.sample(served.run, {"plan": plan("there"), "rows": rows})
    text = ConsoleClient(team).get(f"/runs/{served.run}/regrade").text
    assert 'name="use:there" checked' in text
    assert f'<option value="{team.admin.runs.get(served.run).selected_pass}"' in text


def test_start_runs_the_chosen_workflow_against_any_baseline_in_a_team_with_300_runs(served, team, visit):
    old = team.admin.runs.get(team.admin.submit(DATASET, gate=policy(NO_REGRESSION, name="paired")).run_id).workflow
    team.admin.runs.request(old, "last year's")
    baseline, *_ = record(team, [small_run(team, f"run-{number:03}") for number in range(300)])
    team.admin.submit(DATASET)

    for has_script in (True, False):
        page = visit(java_script_enabled=has_script)
        team.admin.submit(DATASET)
        page.goto("/console/start")
        expect(page.locator("#workflow h2")).to_have_text("durations")
        follow(page, "Choose another workflow")
        field(page, "search").fill("LAST")
        press(page, "Search")
        follow(page, "last year's")
        if has_script:
            page.get_by_label("Search by name, id or commit").fill("run-000")
            page.get_by_role("button", name="run-000").click()
        else:
            page.locator('input[name="baseline"]').fill(baseline)
        field(page, "name").fill(" ")
        press(page, "Start the run")
        expect(page.get_by_role("alert").first).to_contain_text("Give the run a name")
        field(page, "name").fill("last year's")
        team.admin.submit(DATASET)
        press(page, "Start the run")
        started = page.url[-32:]
        assert team.admin.runs.get(started).workflow == old
        bodies = (read_admitted(entry.line.encode()).body for entry in team.admin.runs.events(started).items)
        assert any(baseline in body.model_dump_json() for body in bodies)


def test_ticks_last_across_pages_a_sample_shows_its_values_and_labels_give_agreement(served, team, visit):
    served.worker()
    served.save(judge(score={"type": "numeric", "min": 0, "max": 10, "passAt": 5}))
    served.model.behave = lambda call: reply_as_judge(
        call, json.dumps({"reasoning": "so", "value": 2.5 if b"poor" in call.body else 7})
    )
    served.answers("poor", "poor", *["good"] * 28, options=["--plan", served.file(plan("judge"))])
    page = visit(java_script_enabled=False)
    page.goto("/console/evaluators/judge")
    expect(page.locator("#agreement")).to_contain_text("Unknown")
    press(page, "Show its answers")
    for row in (0, 3):
        field(page, f"row:{row}").check()
    press(page, "More answers")
    expect(page.locator("#elsewhere .name")).to_have_text(["case-0", "case-3"])
    field(page, "row:3").uncheck()
    field(page, "row:27").check()
    press(page, "First answers")
    expect(page.locator("#try :checked")).to_have_count(2)
    press(page, "Sample the ticked answers")
    sample = page.url[-32:]
    eventually(lambda: team.admin.passes.get(sample).closed)
    page.reload()
    expect(page.locator("#pass tbody .name")).to_have_text(["case-0", "case-27"])
    expect(page.locator("#pass tbody .chip")).to_have_text(["judge 2.5", "judge 7"])
    expect(page.locator("#pass tbody .status")).to_have_text(["Would fail", "Would pass"])

    for row, value in {0: 0, 1: 10, 2: 10, 3: 10, 4: 10}.items():
        team.admin.labels.add(served.run, {"row": row, "score": "judge", "value": value})
    page.goto("/console/evaluators/judge")
    cells = page.locator("#agreement tbody tr").first.locator("td")
    expect(cells).to_contain_text(["People pass", "3", "1", "75%", "to 95.4%"])
    expect(page.locator("#agreement dd").first).to_contain_text("0.545")


def test_start_does_not_draw_an_unknown_as_ready_and_back_and_a_double_click_start_one_run(served, team, visit):
    served.save(assertion("there", "/output"))
    team.admin.submit(DATASET, gate=policy({"passRate": {"score": "tone", "min": 1}}))
    page = visit()
    page.goto("/console/start")
    field(page, "use:there").check()
    expect(page.locator("#readiness header")).to_contain_text("as far as is known")
    follow(page, "Choose another workflow")
    page.go_back()
    expect(field(page, "use:there")).to_be_checked()
    expect(page.locator("#plan pre")).to_be_visible()
    assert json.loads(page.locator("#plan pre").inner_text()) == plan("there")
    with page.expect_navigation():
        page.get_by_role("button", name="Start the run").dblclick()
    started, _ = team.admin.runs.page().items
    assert team.admin.runs.workflow(started.workflow).suite.grading.model_dump(exclude_defaults=True) == plan("there")
