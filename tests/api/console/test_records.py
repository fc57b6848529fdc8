"""The pages of record, in a browser: the audit log, host keys, cost, a case's history, and traces."""

import pytest
from playwright.sync_api import expect

from evalledger_host.keyfiles import public_pem
from evalledger_kernel.events.keys import Signer
from tests.support.console import field, follow, press
from tests.support.paths import DATASET
from tests.support.releases import NO_REGRESSION, imported
from tests.support.streams import HOST, OTHER_HOST, row

pytestmark = pytest.mark.slow


def test_the_log_is_filtered_across_pages_and_names_what_the_viewer_may_know(team, visit):
    runs = [team.recorded().run for _ in range(8)]
    team.admin.hosts.rename(HOST.key_id, "laptop")
    proposal = team.admin.proposals.propose({"policy": {"name": "release", "rules": [NO_REGRESSION]}, "newGate": True})
    page = visit()
    events = page.locator(".events tbody tr")

    page.goto("/console/log")
    field(page, "actor").select_option(HOST.key_id)
    field(page, "until").fill("2026-01-02")
    press(page, "Filter")
    expect(events).to_have_count(50)
    expect(events.first).to_contain_text(f"run suite {runs[-1][:12]}")
    follow(page, "Older events")
    expect(events.locator(".actor")).to_have_text(["laptop"] * 14)
    field(page, "type").select_option("gate.decided")
    press(page, "Filter")
    expect(events).to_have_count(8)
    field(page, "object").fill(f" {runs[0][:12]} ")
    press(page, "Filter")
    expect(events).to_have_count(1)
    field(page, "since").fill("2026-01-03")
    press(page, "Filter")
    expect(page.locator(".notice.bad")).to_contain_text("swap them")
    expect(field(page, "object")).to_have_value(runs[0][:12])

    page.goto(f"/console/log?object={proposal.id}")
    expect(events).to_contain_text(["gate release"])
    expect(events.locator(".actor")).to_have_text(["admin"])
    follow(page, "proposal.made")
    follow(page, "its events")
    expect(field(page, "object")).to_have_value(proposal.id)

    auditor = visit(team.token("auditor"))
    auditor.goto(page.url)
    expect(auditor.locator("tbody .actor")).to_have_text([f"principal {proposal.by[:8]}"])
    assert "admin" not in field(auditor, "actor").inner_text()


def test_a_key_is_named_and_says_what_stopping_it_would_do(team, visit):
    first, *_ = (team.recorded() for _ in range(3))
    spare = team.admin.hosts.enrol(Signer(b"w" * 32).public_key, "managed")
    page = visit()

    def confirm(verb):
        page.get_by_text(f"{verb}…").click()
        press(page, f"{verb} the key")

    page.goto("/console/hosts")
    field(page, "pem").fill(public_pem(OTHER_HOST.public_key).decode())
    field(page, "name").fill("night worker")
    field(page, "scope").select_option("managed")
    press(page, "Enrol")
    expect(page.get_by_role("row", name="night worker")).to_contain_text("not seen")
    follow(page, "night worker")
    expect(page.locator("#retire")).not_to_contain_text("last active worker")
    team.admin.hosts.retire(spare.key_id)
    confirm("Retire")
    expect(page.locator("#retire")).to_contain_text("last active worker")
    confirm("Retire")
    expect(page.get_by_role("row", name="night worker")).to_contain_text("Retired")

    team.recorded(signer=Signer(b"x" * 32))
    follow(page, "3 runs")
    expect(page.locator("main tbody tr")).to_have_count(3)
    page.go_back()
    page.get_by_role("row", name="3 runs").get_by_role("link", name="Unnamed key").click()
    field(page, "name").fill("laptop")
    press(page, "Save the name")
    follow(page, "laptop")
    expect(page.locator("#revoke")).to_contain_text("taints 3 runs")
    field(page, "from").fill(str(team.admin.runs.get(first.run).position))
    confirm("Revoke")
    expect(page.locator("#revoke")).to_contain_text("taints 2 runs")
    assert not any(run.tainted for run in team.admin.runs.page().items)
    page.get_by_text("Revoke…").click()
    page.get_by_role("button", name="Revoke the key").dblclick()
    expect(page.get_by_role("row", name="laptop")).to_contain_text("Revoked")
    assert sum(run.tainted for run in team.admin.runs.page().items) == 2
    assert len(team.admin.log.search(type="host.revoked").items) == 1


def test_cost_links_to_its_unpriced_runs_and_a_case_shows_its_history(served, team, visit):
    served.answers({"id": "c0", "output": "ok", "passed": True, "cost_usd": "1.23456"})
    team.recorded([row("c0", "F", trial=trial, index=trial - 1) for trial in range(1, 22)], trials=21)
    runs = [imported(served.cli, marks).data["runId"] for marks in ("++-", "-++")]
    page = visit()

    page.goto("/console/cost")
    expect(page.locator(".tile").first).to_contain_text("at least $1.23")
    follow(page, "2 runs are unpriced")
    expect(page.locator("main tbody tr")).to_have_count(2)
    for run in runs:
        expect(page.locator(f'main tbody a[href="/console/runs/{run}"]').first).to_be_visible()

    for reader in (page, visit(team.token("viewer"))):
        reader.goto(f"/console/runs/{runs[1]}/cases/0")
        trials = reader.locator("#history tbody tr")
        expect(trials.locator(".status")).to_have_text(["Failed", "Passed", "Passed"])
        expect(trials.first).to_contain_text("this answer")
        follow(reader, "Look in every run")
        expect(trials).to_have_count(20)
        follow(reader, "Older trials")
        expect(trials).to_have_count(4)


def test_a_trace_is_a_tree_and_an_answer_that_made_no_call_says_so(served, team, visit, sandbox):
    def span(number, name, parent, start, end):
        times = {"startTimeUnixNano": str(start * 10**6), "endTimeUnixNano": str(end * 10**6)}
        ids = {"traceId": "ab" * 16, "spanId": f"{number:016x}", "parentSpanId": f"{parent:016x}" if parent else ""}
        return {"name": name, **ids, **times}

    spans = [
        span(1, "answer", 4, 2_000, 5_000),
        span(2, "rank", 3, 1_500, 1_750),
        span(3, "search", 4, 1_000, 2_000),
        span(4, "agent", None, 1_000, 5_000),
    ]
    team.http("POST", "/v1/traces", json={"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
    page = visit()
    page.goto(f"/console/traces/{'ab' * 16}")
    rows = page.locator(".spans tbody tr")
    expect(rows.get_by_role("link")).to_have_text(["agent", "search", "rank", "answer"])
    assert [one.locator(".level").count() for one in rows.all()] == [0, 1, 2, 1]
    expect(rows.nth(2).locator(".figure")).to_have_text(["+500 ms", "250 ms"])
    whole, last = (rows.nth(place).locator("rect").bounding_box() for place in (0, 3))
    assert (last["x"] - whole["x"], last["width"]) == pytest.approx((whole["width"] / 4, whole["width"] * 0.75), abs=1)

    run = served.cli("run", DATASET).data["runId"]
    page.goto(f"/console/runs/{run}/cases/0")
    expect(page.locator("main")).to_contain_text("This answer made no call")
    expect(page.locator('a[href^="/console/traces"]')).to_have_count(0)
