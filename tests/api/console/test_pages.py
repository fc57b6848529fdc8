"""What the console's pages show, where no browser is needed to check it."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.console import ConsoleClient
from tests.support.paths import CANCELLED, DATASET, write
from tests.support.releases import imported

pytestmark = pytest.mark.slow


def test_another_teams_run_is_not_found(team, shared_server):
    run = (other := shared_server.new_team()).recorded().run
    other.close()
    visitor = ConsoleClient(team)
    assert {visitor.get(f"/runs/{run}{rest}").status_code for rest in ("", "/cases/0", "/timeline", "/cost")} == {404}


def test_empty_pages_say_what_to_do(team):
    visitor = ConsoleClient(team)
    for path in (
        "runs",
        "compare",
        "cost",
        "evaluators",
        "start",
        "review",
        "proposals",
        "propose",
        "hosts",
        "log/reads",
    ):
        assert 'class="empty"' in visitor.get(f"/{path}").text, path


def test_an_invalid_query_is_refused(team):
    visitor = ConsoleClient(team)
    assert {visitor.get(path).status_code for path in ("/runs?cursor=x", "/runs?verdict=x", "/log?before=0")} == {400}


def test_an_unknown_rate_or_cost_is_never_drawn_as_a_figure(served, team):
    served.answers("waits for a grader")
    visitor = ConsoleClient(team)
    assert re.findall(r"<title>dataset-import: (.*)</title>", visitor.get("/runs").text) == [
        "inconclusive, pass rate unknown"
    ]
    cost = visitor.get("/cost").text
    assert ("unknown-block" in cost, "<b>unknown</b>" in cost, "<b>$0</b>" in cost) == (True, True, False)


def test_a_cancelled_run_is_shown_as_a_warning_with_its_native_result_to_download(served, team):
    cancelled = served.cli("import", CANCELLED).data["runId"]
    visitor = ConsoleClient(team)
    page = visitor.get(f"/runs/{cancelled}").text
    assert re.findall('class="verdict (.*)"', page) == ["warn"]
    download = visitor.get(re.search(r'/console(/runs/\w+/artifacts/[^"]+)', page)[1])
    assert (download.content, download.headers["content-disposition"][:10]) == (CANCELLED.read_bytes(), "attachment")


def test_runs_are_filtered_by_name_and_verdict_across_pages(served, team):
    runs = [imported(served.cli, marks).data["runId"] for marks in ("+", "-", "+", "-")]
    team.recorded()
    first = team.admin.runs.page(verdict="fail", name="IMPORT", limit=1)
    second = team.admin.runs.page(verdict="fail", name="IMPORT", limit=1, cursor=first.next)
    assert ([one.run_id for one in first.items + second.items], second.next) == ([runs[3], runs[1]], None)
    assert len(team.admin.runs.page(name="import").items) == 4


def test_a_run_that_did_not_succeed_says_why_to_those_who_may_read_it(served, team, sandbox):
    suite = shutil.copytree(DATASET, Path("suite"))
    write(suite / "duration.py", "import time; time.sleep(600)")
    write(suite / "evalledger.yaml", (DATASET / "evalledger.yaml").read_text() + "environment: {timeoutSeconds: 1}")
    assert served.cli("run", suite).data["status"] == "timed_out"
    pages = [ConsoleClient(team, token).get("/runs/latest").text for token in (..., team.token("viewer"))]
    assert [("Timed out" in page, "Why it did not succeed" in page) for page in pages] == [(True, True), (True, False)]
