"""Pages while the work behind them is open, has moved on or has no value."""

import re

import pytest
from playwright.sync_api import expect

from evalledger_api.console.charts import lowest_rate
from evalledger_api.console.rendering import FILTERS
from tests.support.console import ConsoleClient, hidden_field
from tests.support.grading_driver import assertion, plan
from tests.support.paths import DATASET
from tests.support.releases import imported

pytestmark = pytest.mark.slow


def test_a_label_goes_to_the_answer_that_was_shown_when_a_newer_run_has_arrived(served, team):
    shown, visitor = imported(served.cli, "-").data["runId"], ConsoleClient(team)
    (action,) = re.findall('id="answer" method="post" action="([^"]*)"', visitor.get("/review/latest/0").text)
    newer = imported(served.cli, "+").data["runId"]
    sent_to = visitor.http.base_url.join("review/latest").join(action)
    assert visitor.post(sent_to, value="false").status_code == 303
    assert [len(team.admin.labels.page(run).items) for run in (shown, newer)] == [1, 0]


def test_a_form_that_was_sent_and_then_changed_says_so_and_can_be_sent_again(team):
    team.admin.submit(DATASET)
    visitor = ConsoleClient(team)
    key = hidden_field(visitor.get("/start").text, "key")
    assert visitor.post("/start", do="start", name="first", key=key).status_code == 303
    refused = visitor.post("/start", do="start", name="second", key=key)
    assert (refused.status_code, hidden_field(refused.text, "name")) == (409, "second")
    assert "already sent with other choices" in refused.text
    assert visitor.post("/start", do="start", name="second", key=hidden_field(refused.text, "key")).status_code == 303
    assert [run.name for run in team.admin.runs.page(limit=2).items] == ["second", "first"]


def test_a_page_is_live_while_the_work_that_it_shows_is_open(served, team):
    served.save(assertion("there", "/output"))
    run, visitor = imported(served.cli, "+").data["runId"], ConsoleClient(team)

    def live():
        paths = ("", "/latest", "/latest/cases", "/latest/cost", "/latest/timeline")
        return [path for path in paths if "data-live" in visitor.get(f"/runs{path}").text]

    assert live() == []
    team.admin.decisions.request(run, {})
    assert live() == ["", "/latest"]
    team.admin.passes.request(run, {"plan": plan("there")})
    assert live() == ["", "/latest", "/latest/cost"]
    team.admin.submit(DATASET)
    assert live() == ["", "/latest", "/latest/cases", "/latest/cost", "/latest/timeline"]


def test_a_live_page_tells_a_silent_server_from_a_sign_in_that_has_ended(team, visit):
    team.admin.submit(DATASET)
    page = visit()
    page.route("**/console/runs", lambda route: route.abort())
    expect(page.get_by_role("alert")).to_contain_text("The server is not answering")
    page.unroute("**/console/runs")
    expect(page.get_by_role("alert")).to_have_count(0)
    team.server.sql("UPDATE evalledger.sign_ins SET expires_at = '2020' WHERE team = %s", [team.name])
    expect(page.get_by_role("alert")).to_contain_text("Your sign-in has ended")


def test_runs_with_no_case_in_common_have_an_unknown_number_of_regressions(served, team):
    old, new = (imported(served.cli, "+", names=[name]).data["runId"] for name in "ab")
    page = ConsoleClient(team).get(f"/compare?baseline={old}&candidate={new}").text
    assert re.findall(r"(?:Regressed|Improved)</span><b>(.*?)</b>", page) == ["unknown", "unknown"]


def test_only_none_reads_as_0_percent_and_only_all_as_100():
    shares = (0, 1 / 100_000, 1 / 1_000, 99_999 / 100_000, 1)
    assert [FILTERS["percent"](share) for share in shares] == ["0%", "0.001%", "0.1%", "99.999%", "100%"]


def test_a_pass_that_is_open_or_tainted_gives_no_rate(served, team):
    served.worker()
    served.save(assertion("there", "/output"))
    served.answers("one", "two")
    graded = team.admin.passes.get(served.grade(plan("there"))["passId"])
    run = team.admin.runs.get(served.run)
    rates = [
        lowest_rate(run, one)
        for one in (
            graded,
            graded.model_copy(update={"status": "running"}),
            graded.model_copy(update={"tainted": True}),
        )
    ]
    assert rates == [(1, "there"), None, None]
