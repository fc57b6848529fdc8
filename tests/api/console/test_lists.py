"""Finding and comparing runs in a team that has many, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.support.console import field, press
from tests.support.many_runs import commit_of, record, small_run

pytestmark = pytest.mark.slow


def picker_of(page, name):
    return page.locator("run-picker").filter(has=field(page, name))


def test_a_team_with_300_runs_reaches_each_of_them(team, visit):
    runs = record(team, [small_run(team, f"agent-{number:03}") for number in range(300)])
    page = visit()
    page.goto("/console/compare")
    field(page, "score").fill("outcome")
    candidate, baseline = picker_of(page, "candidate"), picker_of(page, "baseline")
    expect(field(page, "candidate")).to_contain_text("Older runs are not listed")
    candidate.get_by_role("searchbox").fill("no such run")
    expect(candidate.get_by_role("status")).to_contain_text("No run has this")
    candidate.get_by_role("searchbox").fill("AGENT-0")
    expect(candidate.get_by_role("status")).to_have_text("The newest 50 matches")
    candidate.get_by_role("button", name="More matches").click()
    candidate.get_by_role("button", name="agent-001").click()
    expect(field(page, "candidate")).to_have_value(runs[1])
    for text, run in ((runs[7][:10], runs[7]), (commit_of("agent-000")[:10], runs[0])):
        baseline.get_by_role("searchbox").fill(text)
        expect(baseline.get_by_role("status")).to_be_visible()
        page.keyboard.press("Enter")
        expect(field(page, "baseline")).to_have_value(run)
    expect(field(page, "score")).to_have_value("outcome")
    press(page, "Compare")
    assert f"baseline={runs[0]}" in page.url
    expect(field(page, "candidate")).to_have_value(runs[1])

    plain = visit(java_script_enabled=False)
    plain.goto(page.url)
    with plain.context.expect_page() as opened:
        picker_of(plain, "candidate").get_by_role("link", name="Find any run's id").click()
    field(opened.value, "search").fill("agent-002")
    press(opened.value, "Search")
    plain.get_by_role("combobox", name="Candidate").fill(opened.value.locator("#found code").inner_text())
    press(plain, "Compare")
    expect(plain.get_by_role("combobox", name="Candidate")).to_have_value(runs[2])
