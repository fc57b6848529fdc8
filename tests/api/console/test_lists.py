"""Finding and comparing runs in a team that has many, in a real browser."""

import html
import json
import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.support.console import ConsoleClient, field, follow, press
from tests.support.many_runs import commit_of, record, small_run
from tests.support.paths import write
from tests.support.releases import imported, matrix, policy
from tests.support.streams import ALL_PASS, HOST, TIME

pytestmark = pytest.mark.slow


def picker_of(page, name):
    return page.locator("run-picker").filter(has=field(page, name))


def test_a_team_with_300_runs_reaches_each_of_them(team, visit):
    streams = [small_run(team, f"agent-{number:03}", cost="1") for number in range(298)]
    nightly = ALL_PASS | {"name": "nightly"}
    streams.insert(3, small_run(team, "odd one", "F", branch="fix/login", policy=nightly, suite={"expect_cases": 1}))
    streams.insert(5, small_run(team, "agent-001", "F", cost="1"))
    runs = record(team, streams)
    page = visit()
    pick_old_runs(page, runs)
    pick_an_old_run_without_javascript(visit(java_script_enabled=False), runs)
    keep_no_baseline_of_another_suite(page, runs)
    filter_the_list(page, runs)


def pick_old_runs(page, runs):
    page.goto("/console/compare")
    field(page, "score").fill("outcome")
    candidate, baseline = picker_of(page, "candidate"), picker_of(page, "baseline")
    expect(field(page, "candidate")).to_contain_text("Older runs are not listed")
    candidate.get_by_role("searchbox").fill("no such run")
    expect(candidate.get_by_role("status")).to_contain_text("No run has this")
    candidate.get_by_role("searchbox").fill("AGENT-0")
    expect(candidate.get_by_role("status")).to_have_text("The newest 50 matches")
    candidate.get_by_role("button", name="More matches").click()
    candidate.get_by_role("button", name=runs[1][:12]).click()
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
    expect(page.locator(".verdict h2")).to_contain_text("Pass")


def pick_an_old_run_without_javascript(plain, runs):
    plain.goto(f"/console/compare?baseline={runs[0]}&candidate={runs[1]}")
    with plain.context.expect_page() as opened:
        picker_of(plain, "candidate").get_by_role("link", name="Find any run's id").click()
    field(opened.value, "search").fill("agent-002")
    press(opened.value, "Search")
    plain.get_by_role("combobox", name="Candidate").fill(opened.value.locator("#found code").inner_text())
    press(plain, "Compare")
    expect(plain.get_by_role("combobox", name="Candidate")).to_have_value(runs[2])


def keep_no_baseline_of_another_suite(page, runs):
    def choose_candidate(run):
        picker_of(page, "candidate").get_by_role("searchbox").fill(run)
        picker_of(page, "candidate").get_by_role("button", name=run[:12]).click()
        press(page, "Compare")

    # A baseline that was chosen by hand goes, and the previous run is found, though 294 runs are newer.
    page.goto(f"/console/compare?baseline={runs[3]}&candidate={runs[2]}")
    choose_candidate(runs[5])
    expect(page.locator("main")).to_contain_text("The baseline was reset")
    expect(page.locator("#sides")).to_contain_text(f"against agent-001 {runs[1][:12]}, which is the previous run")
    expect(page.locator(".verdict")).to_contain_text("1 case regressed")
    expect(field(page, "baseline")).to_have_value("")
    follow(page, "Compare with it anyway")
    expect(page.locator("#sides")).to_contain_text(f"against odd one {runs[3][:12]}")
    expect(page.locator("main")).to_contain_text("These runs are of different suites")
    # One that was only the default never stays.
    page.goto(f"/console/compare?candidate={runs[5]}")
    choose_candidate(runs[2])
    expect(page.locator(".empty")).to_contain_text("Choose a baseline")


def filter_the_list(page, runs):
    listed = page.locator("td.name a")
    for name, value in (
        ("gate", "nightly"),
        ("branch", "refs/heads/fix/login"),
        ("commit", f" {commit_of('odd one')[:8].upper()} "),
        ("id", runs[3][:12]),
    ):
        page.goto("/console/runs?verdict=fail")
        field(page, name).fill(value)
        press(page, "Filter")
        expect(listed).to_have_text(["odd one"])
    expect(page.locator(".source a")).to_have_text(["fix/login", commit_of("odd one")[:8]])
    field(page, "since").fill("3 Jan 2026")
    press(page, "Filter")
    expect(page.locator(".empty")).to_contain_text("No run matches")
    field(page, "since").fill(TIME[:10])
    field(page, "until").fill(TIME[:10])
    field(page, "commit").fill("main")
    press(page, "Filter")
    expect(page.get_by_role("alert")).to_contain_text("Commit: write a commit's id")
    expect(field(page, "until")).to_have_value(TIME[:10])
    field(page, "commit").clear()
    press(page, "Filter")
    expect(listed).to_have_text(["odd one"])

    # The filters that other pages link with stay through the form, until they are removed.
    page.goto(f"/console/runs?{urlencode({'unpriced_since': TIME[:10], 'host': HOST.key_id, 'managed': 'false'})}")
    page.get_by_label("Verdict").select_option("fail")
    press(page, "Filter")
    expect(listed).to_have_text(["odd one"])
    follow(page, "Remove: With work of unknown cost")
    expect(listed).to_have_text(["agent-001", "odd one"])
    page.goto("/console/runs?name=agent-0")
    follow(page, "Older runs")
    follow(page, "Older runs")
    expect(listed).to_have_count(21)


def answers(cli, name, outputs, *options):
    """Imports a run in which an answer passes if it says `granted`, and returns its id."""
    rows = ({"id": key, "input": f"Ask {key}", "expected": "granted", "output": text} for key, text in outputs.items())
    file = write(f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return cli("import", file, "--scorer", "contains", "--expect-cases", len(outputs), *options).data["runId"]


def test_changed_answers_are_paged_marked_and_shown_whole(served, team, visit):
    filler = "The handbook is long. " * 500
    before = {"long": f"{filler}It is granted. {filler}", "huge": "granted"}
    before |= {f"c{number}": f"Leave is granted for <b>{number}</b> days." for number in range(58)}
    after = {key: text.replace("granted", "refused") for key, text in before.items()} | {"huge": "no " * 340_000}
    old = answers(served.cli, "old", before | {"gone": "granted"})
    new = answers(served.cli, "new", after)
    page = visit(java_script_enabled=False)
    page.goto(f"/console/compare?candidate={new}")
    field(page, "score").fill("outcome")
    press(page, "Compare")
    expect(page.locator(".verdict")).to_contain_text("60 cases regressed")
    expect(page.locator("#cases h2")).to_have_text("Changed cases 1 to 50 of 61")
    cases = page.locator(".changed-case")
    seen = cases.locator("h2").all_inner_texts()
    long, short = cases.nth(0), cases.nth(2)
    for case in (long, short):
        expect(case.locator("del, ins")).to_have_text(["granted", "refused"])
    expect(short.locator("pre")).to_have_text(["Ask c0", before["c0"], after["c0"], "granted"])
    expect(long.locator(".skipped").first).to_contain_text("unchanged characters")
    follow(page, "More cases")
    assert [*seen, *cases.locator("h2").all_inner_texts()] == [*before, "gone"]
    follow(page, "See it whole")
    expect(page.locator("main")).to_contain_text("The candidate does not have this case")

    page.goto(f"/console/compare?candidate={new}")
    follow(page, "See both whole")
    assert page.locator(".stack pre").all_text_contents() == [before["long"], after["long"]]
    whole = page.request.get(page.url.replace("_row=0", "_row=1")).text()
    path = html.unescape(re.search(r'href="([^"]*)">Download all of it', whole)[1])
    assert page.request.get(path).text() == after["huge"]
    assert ConsoleClient(team, team.token("viewer")).get(path.removeprefix("/console")).status_code == 403

    page.goto(f"/console/compare?candidate={new}&score=contans")
    expect(page.locator("main")).to_contain_text("Neither side has a value for contans. They have outcome, contains.")
    assert old in page.locator("#sides").inner_html()


def test_variants_are_compared_and_the_current_baseline_is_marked(served, team, visit):
    run = served.cli("import", *matrix({"small": "++-", "large": "+++", "tiny": "+--"})).data["runId"]
    page = visit()
    page.goto(f"/console/compare?candidate={run}")
    follow(page, "Compare its variants")
    expect(page.locator("#cases")).to_contain_text("1 improved")
    for name, place in (("baseline", 1), ("candidate", 2)):
        field(page, name).select_option(index=place)
    press(page, "Compare")
    expect(page.locator("#sides")).to_contain_text(re.compile("tiny.* against .*large"))
    expect(page.locator(".changed-case h2")).to_have_text(["c1", "c2"])
    expect(page.locator(".verdict")).to_contain_text("2 cases regressed")
    field(page, "candidate").select_option(index=1)
    press(page, "Compare")
    expect(page.get_by_role("alert")).to_contain_text("Both name the same variant")

    gate = policy({"passRate": {"min": 1}})
    for _ in range(2):
        baseline = imported(served.cli, "+", "--gate", gate).data["runId"]
        assert served.cli("promote", baseline).exit == 0
    page.goto("/console/runs")
    expect(page.locator("td.name:has(.baseline)")).to_contain_text([f"{baseline[:12]} Baseline of release"])
    expect(page.locator(".baseline")).to_have_count(1)
