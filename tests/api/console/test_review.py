"""A reviewer's work in a browser: finding a waiting gate, labelling, changing a label, and deciding."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.console import end_sign_ins, field, follow, press
from tests.support.fake_tool import source, structured, verdict
from tests.support.grading_driver import plan, validator
from tests.support.many_runs import record, small_run
from tests.support.releases import imported, policy

pytestmark = pytest.mark.slow

MOOD = {
    "name": "mood",
    "type": "categorical",
    "categories": [{"label": "rude", "value": 0}, {"label": "kind", "value": 1}],
    "passAt": 1,
}


def shown(page):
    return page.locator("#answer h2")


def signed(team, run):
    return [(one.row, one.passed, one.comment) for one in team.admin.labels.page(run).items]


def test_a_waiting_gate_is_found_behind_300_runs_labelled_worst_first_and_decided(served, team, visit):
    served.save(validator(score={"type": "numeric", "min": 0, "max": 10, "passAt": 6}))
    for grade in (9, 4, 1, 7):
        sources = [source(f"page-{grade}", f"What page {grade} says.")]
        served.tool.replies[f"answer {grade}"] = structured(verdict(grade, sources, reasoning=f"It earns {grade}."))
    gate = policy({"mean": {"score": "sources", "min": 5}}, {"review": {"score": "sources", "min": 0.5}})
    served.answers(*served.tool.replies, options=["--plan", served.file(plan("sources")), "--gate", gate])
    record(team, [small_run(team, f"newer-{number}") for number in range(300)])
    served.worker()

    page = visit()
    follow(page, "Review", ".side")
    expect(page.locator("#waiting")).to_contain_text("2 more labels of sources (0 of 2)")
    follow(page, "Older runs")
    expect(page.locator("#runs tbody tr").first).to_contain_text("newer-279")
    follow(page, "dataset-import", "#waiting")
    expect(page.locator(".tabs [aria-current]")).to_contain_text("sources")
    expect(shown(page)).to_have_text("case-2")
    expect(page.locator("#results")).to_contain_text(re.compile(r"Failed\s+sources 1\s"))
    expect(page.locator("#evidence")).to_contain_text(re.compile("It earns 1.*What page 1 says", re.DOTALL))

    field(page, "value").fill("11")
    field(page, "comment").fill("Too strict.")
    press(page, "Label it")
    expect(page.get_by_role("alert").first).to_contain_text("from 0 to 10")
    expect(field(page, "comment")).to_have_value("Too strict.")
    field(page, "value").fill("8")
    press(page, "Label it")
    expect(page.locator("#progress")).to_contain_text("1 more label of sources (1 of 2)")
    expect(shown(page)).to_have_text("case-1")
    follow(page, "Skip")
    expect(shown(page)).to_have_text("case-3")
    field(page, "value").fill("7")
    press(page, "Label it")
    expect(shown(page)).to_have_text("case-0")
    follow(page, "Skip")
    follow(page, "Go back to those that were skipped")
    expect(shown(page)).to_have_text("case-1")

    reviewer = visit(team.token("reviewer"))
    reviewer.goto("/console/review")
    expect(reviewer.locator("#waiting")).to_contain_text("A new decision")
    follow(reviewer, "dataset-import", "#waiting")
    expect(reviewer.locator("#progress")).to_contain_text("evaluation.execute")

    press(page, "Decide again")
    assert team.until(served.run, lambda run: run.decision and run.settled).gate.verdict == "pass"
    follow(page, "Review", ".side")
    expect(page.locator("#waiting")).to_contain_text("No gate is waiting")


@pytest.mark.parametrize("has_script", [True, False])
def test_back_a_double_click_and_a_second_tab_never_label_another_answer_or_label_twice(
    served, team, visit, has_script
):
    run = imported(served.cli, "----").data["runId"]
    page = visit(java_script_enabled=has_script)
    page.goto(f"/console/review/{run}")
    field(page, "comment").fill("About c0.")
    press(page, "It passes")
    expect(shown(page)).to_have_text("c1")
    expect(field(page, "comment")).to_have_value("")

    for button in ("It passes", "It fails"):
        page.go_back()
        expect(shown(page)).to_have_text("c0")
        expect(page.locator("#mine")).to_contain_text("Passed")
        press(page, button)
    assert signed(team, run) == [(0, True, "About c0."), (0, False, "About c0.")]

    expect(shown(page)).to_have_text("c1")
    form = {name: field(page, name).first.input_value() for name in ("csrf", "key")}
    address = page.url
    page.get_by_role("button", name="It passes").dblclick()
    expect(shown(page)).to_have_text("c2")
    again = [page.request.post(address, form=form | {"value": value}) for value in ("true", "false")]
    assert [answer.status for answer in again] == [200, 409]
    assert signed(team, run)[2:] == [(1, True, None)]

    other_tab = page.context.new_page()
    other_tab.goto(f"/console/review/{run}")
    press(other_tab, "It passes")
    press(page, "It passes")
    expect(shown(page)).to_have_text("c3")
    end_sign_ins(team)
    press(page, "It passes")
    assert signed(team, run)[3:] == [(2, True, None)]


def test_every_label_is_on_a_page_and_on_its_case_where_it_can_be_changed_or_joined(served, team, visit):
    run = imported(served.cli, "-" * 52).data["runId"]
    team.admin.labels.define(MOOD)
    team.admin.labels.add(run, {"row": 0, "score": "mood", "value": "kind", "comment": "The oldest."})
    for row in range(1, 52):
        team.admin.labels.add(run, {"row": row, "value": False})

    page = visit()
    page.goto(f"/console/review/{run}")
    follow(page, "All labels")
    expect(page.locator("#labels tbody tr")).to_have_count(50)
    follow(page, "Older labels")
    expect(page.locator("#labels tbody tr").last).to_contain_text(re.compile(r"Passed\s+mood kind\s+c0\s+you"))
    follow(page, "c0", "#labels")
    follow(page, "Change", "#labels")
    expect(field(page, "comment")).to_have_value("The oldest.")
    press(page, "rude")
    labels = page.locator("#labels tbody tr")
    expect(labels).to_contain_text([re.compile(r"Failed\s+mood rude"), re.compile(r"Replaced Passed\s+mood kind")])

    second = visit(team.token("reviewer"))
    second.goto(f"/console/review/{run}?score=mood")
    expect(shown(second)).to_have_text("c1")
    follow(second, "Include those that others labelled")
    expect(shown(second)).to_have_text("c0")
    second.goto(page.url)
    follow(second, "Give your own", "#labels")
    expect(field(second, "comment")).to_have_value("")
    press(second, "kind")
    expect(second.locator("#labels")).to_contain_text("People disagree about mood")
    assert [one.replaced for one in team.admin.labels.page(run, row=0).items] == [True, False, False]


def test_a_gate_that_waits_for_an_undefined_score_says_how_to_define_it(served, team, visit):
    run = imported(served.cli, "+", "--gate", policy({"review": {"score": "tone"}})).data["runId"]
    page = visit()
    page.goto(f"/console/review/{run}")
    expect(page.locator("main")).to_contain_text("evalledger label define")
    follow(page, "outcome", ".tabs")
    expect(shown(page)).to_have_text("c0")
