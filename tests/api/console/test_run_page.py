"""A run's page and its tabs: the verdict over the figures that it read, and the run broken down."""

import json
import re
from itertools import combinations

import pytest
from playwright.sync_api import expect

from tests.support.console import follow, press
from tests.support.grading_driver import assertion, plan
from tests.support.paths import write
from tests.support.releases import policy
from tests.support.repositories import commit_all
from tests.support.suites import workflow

pytestmark = pytest.mark.slow


def says(name, text):
    return assertion(name, "/output", "contains", value=text) | {"score": {"name": "right", "type": "boolean"}}


def figures(page):
    """Returns the verdict, the pass rate, the rows of the first category, and how many failures are listed."""
    return (
        page.locator(".verdict h2").first.inner_text().split()[0],
        page.locator(".tile > b").first.inner_text(),
        page.locator("#categories td").nth(2).inner_text(),
        page.locator("#failing tbody tr").count(),
    )


def test_a_verdict_stands_over_the_grading_pass_that_it_read_whichever_is_selected(served, team, visit):
    served.worker()
    served.save(says("strict", "good"), says("lenient", "o"))
    answers = ({"output": output, "category": "billing"} for output in ["good"] * 5 + ["so-so"] * 2)
    gate = policy({"passRate": {"score": "right", "min": 1}})
    served.answers(*answers, options=["--plan", served.file(plan("strict")), "--gate", gate])
    run, old = served.run, served.imported.data["selectedPass"]
    new = served.grade(plan("lenient"))["passId"]
    failed, passed = ("Fail", "71.4%", "5 of 7 passed", 2), ("Pass", "100%", "7 of 7 passed", 0)

    page = visit()
    listed = page.context.new_page()

    def listed_rate():
        listed.goto("/console/runs")
        return listed.locator("#runs .rate").inner_text().split()[0]

    stale = page.context.new_page()
    stale.goto(f"/console/runs/{run}")
    page.goto(f"/console/passes/{new}")
    press(page, "Select this grading pass")
    assert (figures(page), listed_rate()) == (failed, "71.4%")
    press(stale, "Decide again")
    expect(stale.get_by_role("alert").first).to_contain_text("nothing was decided")
    page.get_by_role("button", name="Decide again").dblclick()
    expect(page.locator(".verdict h2").first).to_contain_text(re.compile("^Pass"))
    expect(page.locator("#selection")).to_have_count(0)
    (decision,) = team.admin.decisions.page(run).items

    page.goto(f"/console/passes/{old}")
    press(page, "Select this grading pass")
    for rows in combinations(range(7), 2):  # These make 21 samples.
        team.admin.passes.sample(run, {"plan": plan("strict"), "rows": list(rows)})
    for tab in ("Cases", "Timeline", "Verdict"):
        follow(page, tab, ".tabs")
        expect(page.locator("#selection")).to_contain_text(
            f"selected grading pass {old[:12]}: the latest decision read grading pass {new[:12]}"
        )
    assert (figures(page), listed_rate()) == (passed, "100%")
    author = team.admin.team.me().principal.name
    expect(page.locator(".verdict").first).to_contain_text(
        f"Over grading pass {new[:12]}, under policy {decision.policy[7:19]}."
        f" Asked for by {author} on {decision.time[:10]} {decision.time[11:16]} UTC."
    )
    expect(page.locator("#other-passes .card").first).to_contain_text(re.compile(f"{old[:12]}.*selected", re.S))
    follow(page, "All grading passes")
    follow(page, "Earlier ones")
    expect(page.locator("#passes h2").last).to_contain_text(old[:12])

    for _ in range(10):
        team.admin.decisions.request(run, {})
        team.until(run, lambda view: view.settled)
    follow(page, "Decisions", ".tabs")
    expect(page.locator(".verdict h2")).to_contain_text([re.compile("^Fail")] * 10)
    follow(page, "Earlier decisions")
    expect(page.locator(".verdict")).to_contain_text([f"Over grading pass {new[:12]}", "Made by host"])
    follow(page, "See its figures")
    expect(page.locator("#superseded")).to_contain_text("not its verdict now")
    assert figures(page) == passed
    follow(page, "billing")
    expect(page.locator("#cases .status")).to_have_text(["Passed"] * 7)
    follow(page, "case-6")
    expect(page.locator("main")).to_contain_text(f"From grading pass {new[:12]}")
    follow(page, "See the latest decision")
    assert figures(page) == failed
    other = served.answers("good").data["runId"]
    assert page.goto(f"/console/runs/{other}?decision={decision.decision_id}").status == 404


def test_a_run_is_broken_down_by_variant_category_and_case(served, team, visit):
    wrong = {("small", 3), ("large", 3), ("small", 20), ("small", 55)}
    rows = [
        {"id": f"c{case}", "model": model, "category": f"topic {case % 14}", "expected": "ok"}
        | {"output": "no" if (model, case) in wrong else "ok"}
        for model in ("small", "large")
        for case in range(56)
    ]
    quarantine = [{"case": "c55", "reason": "It is flaky", "expires": "2999-01-01"}]
    gate = policy({"passRate": {"min": 1}}, quarantine=quarantine)
    served.answers(*rows, options=["--scorer", "contains", "--gate", gate])
    page = visit(java_script_enabled=False)
    page.goto(f"/console/runs/{served.run}")
    expect(page.locator("#variants tbody tr")).to_contain_text(["53 of 56 passed", "55 of 56 passed"])
    expect(page.locator("#categories tbody tr").first).to_have_text(re.compile(r"topic 3\s+75%\s+6 of 8 passed"))
    expect(page.locator("#failing tr:has(.chip:text-is('quarantined'))")).to_contain_text("c55")

    follow(page, "c55 is left out of the rules")
    expect(page.locator("#cases .status")).to_have_text(["Failed", "Passed"])
    page.go_back()
    follow(page, "All categories")
    expect(page.locator("#categories tbody tr")).to_have_count(14)
    follow(page, "topic 6")
    expect(page.locator("#filters")).to_contain_text("category topic 6")
    expect(page.locator("#cases .status")).to_have_text(["Failed"] + ["Passed"] * 7)
    follow(page, "This category as a grid")
    expect(page.locator("#grid td.name")).to_have_text(["c20", "c6", "c34", "c48"])
    follow(page, "Show every category")
    expect(page.locator("#grid th a")).to_contain_text(["small", "large"])
    expect(page.locator("#grid tbody tr")).to_contain_text(
        [re.compile(words) for words in (r"c3\s+Failed\s*Failed", r"c20\s+Failed\s*Passed", "c55 quarantined")]
    )
    follow(page, "Next page")
    expect(page.locator("#grid tbody tr")).to_have_count(6)
    follow(page, "Hide those that passed")
    follow(page, "Failed", "#grid")
    expect(page.get_by_role("heading", level=1)).to_have_text("c3")

    page = visit(team.token("viewer"))
    for path in ("", "/totals", "/grid", "/cases?failing=true"):
        text = page.goto(f"/console/runs/{served.run}{path}").text()
        assert not re.search(r"topic \d|small|large|\bc55\b", text), path
        expect(page.locator("tbody tr").first).to_be_visible()


def test_rows_that_are_missing_or_not_listed_never_make_a_run_look_whole(served, team, visit):
    served.save(says("strict", "good"))
    late_failure = {"output": "good", "passed": False}
    graded = served.answers(*["good"] * 20, late_failure, options=["--plan", served.file(plan("strict"))]).data["runId"]
    rows = [{"id": "a", "model": model, "category": "billing", "output": "ok", "passed": True} for model in "xy"]
    file = write("cut.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    page = visit(java_script_enabled=False)
    for options, gap in ((["--expect-cases", 3], "1 of the 3 planned rows is missing"), ([], "some may be missing")):
        page.goto(f"/console/runs/{served.cli('import', file, *options).data['runId']}")
        assert page.locator(":is(#variants, #categories) .rate").all_inner_texts() == ["unknown"] * 3
        for tab in ("Grid", "Cases"):
            follow(page, tab, ".tabs")
            assert gap in page.locator("#gaps").inner_text()

    gate = policy({"passRate": {"score": "tone", "min": 1}})
    served.answers({"output": "ok", "passed": True}, options=["--gate", gate])
    page.goto(f"/console/runs/{served.run}")
    assert re.search(r"100%\s+by outcome; the gate reads tone", page.locator(".tile").first.inner_text())

    page.goto(f"/console/runs/{graded}")
    assert "Not every case that did not pass" in page.locator("#failing").inner_text()
    follow(page, "All cases that did not pass")
    assert (page.locator("#cases td.name").all_inner_texts(), page.locator("#gaps").count()) == (["case-20"], 0)


def test_figures_are_not_rounded_onto_a_missed_bound_and_no_column_is_cut_off(served, team, visit):
    answers = [{"output": "ok", "passed": n > 0, "cost_usd": "0.3334", "category": "billing"} for n in range(3)]
    baseline = served.answers(*answers[1:]).data["runId"]
    gate = policy({"passRate": {"min": 0.667}}, {"cost": {"maxUsd": 1}}, {"regressions": {"max": 3}})
    served.answers(*answers, options=["--gate", gate, "--baseline", baseline])
    page = visit(java_script_enabled=False)
    assert re.search(r"66\.67%.*\$1\.0002", page.locator("#runs tbody tr").first.inner_text(), re.S)
    page.goto(f"/console/runs/{served.run}")
    assert page.locator(".tile > b, #categories .rate").all_inner_texts() == ["66.67%", "$1.0002", "66.67%"]
    follow(page, "Compare", ".heading")
    assert "$1.0002" in page.locator(".tile > b").all_inner_texts()

    served.answers({"output": "ok", "cost_usd": "0.000168"}, "unpriced")
    page.set_viewport_size({"width": 1100, "height": 800})
    page.goto("/console/runs")
    card, started = (page.locator(part).last.bounding_box() for part in ("#runs .card", "#runs time"))
    assert started["x"] + started["width"] < card["x"] + card["width"]
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("/console/cost")
    total = page.locator("tbody td > b").bounding_box()
    assert total["x"] + total["width"] < 390


def test_a_run_shows_its_commit_and_its_log_page_by_page(served, team, visit, sandbox):
    write("suite/run.sh", 'seq 20000; echo "<b>the end</b>"; printf "id,passed\\na,true\\n" > "$EVALLEDGER_RESULTS"')
    suite = workflow({"framework": "command", "command": ["sh", "run.sh"]}, expect_cases=1)
    commit = commit_all(suite)
    run = served.cli("run", suite).data["runId"]
    page = visit()
    page.goto(f"/console/runs/{run}")
    expect(page.locator(".heading")).to_contain_text(f"commit {commit[:12]} on main")
    expect(page.locator("dl")).to_contain_text(commit)
    follow(page, "Log", ".tabs")
    last_line = page.locator(".printed").inner_text().split()[-1]
    follow(page, "Next page")
    assert page.locator(".printed").inner_text().split()[0] == str(int(last_line) + 1)
    follow(page, "Go to the end")
    expect(page.locator(".printed")).to_contain_text("20000 <b>the end</b>")
    download = page.request.get(page.get_by_role("link", name="Download").get_attribute("href"))
    assert download.body() == b"".join(team.admin.runs.log(run))

    viewer = visit(team.token("viewer"))
    viewer.goto(page.url)
    expect(viewer.locator(".absent")).to_contain_text("evaluation.content.read")
