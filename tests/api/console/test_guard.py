"""Signing in, forged and oversized forms, and the pages that need no browser to judge."""

import json
import re
import shutil
from pathlib import Path

import pytest

from evalledger_api.console.forms import MAX_FORM_BYTES
from evalledger_host.keyfiles import public_pem
from tests.support.console import Visitor, hidden
from tests.support.desk import assertion, plan
from tests.support.places import CANCELLED, DATASET, write
from tests.support.releases import imported
from tests.support.server import problem
from tests.support.streams import OTHER_HOST

pytestmark = pytest.mark.slow


def is_signed_in(visitor):
    return {200: True, 303: False}[visitor.get("/runs").status_code]


def test_a_page_sends_a_stranger_to_sign_in_and_back_and_never_to_another_site(team):
    visitor = Visitor(team, None)
    assert visitor.get("/cost?a=1").headers["location"] == "/console/sign-in?next=%2Fconsole%2Fcost%3Fa%3D1"
    assert team.http("GET", "/console/runs").status_code == 303
    before = dict(visitor.http.cookies)
    refused = visitor.post("/sign-in", token="evl_mistyped")
    assert (refused.status_code, "not one of this server" in refused.text, "evl_mistyped" in refused.text) == (
        401,
        True,
        False,
    )

    answer = visitor.post("/sign-in", token=f" {team.admin_token}\n", next="/console/cost?a=1")
    assert answer.headers["location"] == "/console/cost?a=1"
    assert re.fullmatch(
        r"evalledger_\w+=[\w-]{43}; HttpOnly; Path=/console; SameSite=lax", answer.headers["set-cookie"]
    )
    assert dict(visitor.http.cookies) != before
    (secret,) = dict(visitor.http.cookies).values()
    assert problem(team.http("GET", "/api/v1/me", secret)) == (401, "unauthenticated")
    assert secret not in str(team.server.sql("SELECT * FROM evalledger.sign_ins"))
    for elsewhere in ("//example.invalid", "https://example.invalid/console/runs", "/console/\\example.invalid"):
        visitor.get("/runs")
        assert visitor.post("/sign-in", token=team.admin_token, next=elsewhere).headers["location"] == "/console/runs"

    policy = visitor.get("/runs").headers["content-security-policy"]
    assert ("default-src 'none'" in policy, "unsafe" in policy) == (True, False)


def test_a_link_works_once_and_a_sign_in_ends_with_its_time_its_token_or_signing_out(team, remote):
    link = remote("console").data["url"].partition("link=")[2]
    first, second = Visitor(team, None), Visitor(team, None)
    assert "Sign in as admin" in first.get(f"/sign-in?link={link}").text
    assert not is_signed_in(first)
    assert [one.post("/sign-in", link=link).status_code for one in (first, second)] == [303, 401]
    assert [is_signed_in(first), is_signed_in(second)] == [True, False]

    second.http.cookies = dict(first.http.cookies)
    assert is_signed_in(second)
    first.post("/sign-out")
    assert not is_signed_in(second)

    token = team.token("viewer")
    visitor = Visitor(team, token)
    remote("token", "revoke", token)
    assert not is_signed_in(visitor)

    visitor, link = Visitor(team), remote("console").data["url"].partition("link=")[2]
    team.server.sql("UPDATE evalledger.sign_ins SET expires_at = '2020' WHERE team = %s", [team.name])
    assert (is_signed_in(visitor), visitor.get(f"/sign-in?link={link}").status_code) == (False, 401)


def test_without_a_server_there_is_no_link(cli):
    assert (cli("console").exit, cli("console").error["code"]) == (2, "server_needed")


def test_a_form_is_taken_only_from_our_own_page_within_its_limit_and_with_the_apis_permission(team):
    admin, other, size = Visitor(team), Visitor(team, team.token("auditor")), team.size()
    enrolment = {"do": "enrol", "pem": public_pem(OTHER_HOST.public_key).decode().replace("\n", "\r\n"), "scope": "ci"}
    refused = [
        admin.post("/hosts", **enrolment, csrf=""),
        admin.post("/hosts", **enrolment, csrf=other.csrf),
        admin.post("/hosts", **enrolment, headers={"Sec-Fetch-Site": "same-site"}),
        other.post("/hosts", **enrolment),
        other.post("/evaluators", files={"file": ("a.json", json.dumps(assertion("a", "/output")))}),
        admin.post("/hosts", **enrolment, padding="x" * MAX_FORM_BYTES),
        admin.post("/hosts", **enrolment | {"pem": "-----BEGIN PRIVATE KEY-----\nsecret-part"}),
        admin.post("/nowhere"),
    ]
    assert [answer.status_code for answer in refused] == [403, 403, 403, 403, 403, 413, 400, 404]
    assert ("secret-part" in refused[6].text, team.size()) == (False, size)

    assert admin.post("/hosts", **enrolment).status_code == 303
    mistyped = admin.post("/hosts", do="revoke", host=OTHER_HOST.key_id, **{"from": "soon"})
    assert (mistyped.status_code, 'value="soon"' in mistyped.text) == (400, True)
    assert admin.post("/hosts", do="revoke", host=OTHER_HOST.key_id, **{"from": "3"}).status_code == 303
    assert "distrusted from event 3" in other.get("/hosts").text


def test_another_teams_run_is_not_found_and_empty_pages_say_what_to_do(team, shared_server):
    run = (other := shared_server.new_team()).recorded().run
    other.close()
    visitor = Visitor(team)
    assert {visitor.get(f"/runs/{run}{rest}").status_code for rest in ("", "/cases/0", "/timeline", "/cost")} == {404}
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
    assert {visitor.get(path).status_code for path in ("/runs?cursor=x", "/runs?verdict=x", "/log?before=0")} == {400}


@pytest.mark.parametrize("name", ["a.yaml", "A.JSON"])
def test_a_file_of_evaluators_is_read_as_the_command_line_reads_it(team, name):
    visitor, document = Visitor(team), assertion("there", "/output")
    wrong = visitor.post("/evaluators", files={"file": (name, json.dumps(document | {"scor": 1}))})
    assert (wrong.status_code, f">{name}:" in wrong.text, "did you mean" in wrong.text) == (
        400,
        True,
        True,
    )
    saved = b"\xef\xbb\xbf" + json.dumps(document, indent=1).replace("\n", "\r\n").encode()
    answers = [visitor.post("/evaluators", files={"file": (name, saved)}) for _ in range(2)]
    assert [answer.headers["location"].partition("=")[2] for answer in answers] == ["imported", "unchanged"]


def test_an_unknown_rate_or_cost_is_never_drawn_as_a_figure(served, team):
    served.answers("waits for a grader")
    visitor = Visitor(team)
    assert re.findall(r"<title>dataset-import: (.*)</title>", visitor.get("/runs").text) == [
        "inconclusive, pass rate unknown"
    ]
    cost = visitor.get("/cost").text
    assert ("unknown-block" in cost, "<b>unknown</b>" in cost, "<b>$0</b>" in cost) == (True, True, False)

    cancelled = served.cli("import", CANCELLED).data["runId"]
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


def test_a_start_form_that_is_sent_twice_makes_one_run_and_another_plan_makes_another_suite(served, team):
    served.save(assertion("there", "/output"))
    first = team.admin.runs.get(team.admin.submit(DATASET).run_id)
    visitor = Visitor(team)
    form = {"do": "start", "name": "again", "key": hidden(visitor.get("/start").text, "key")}
    unnamed = visitor.post("/start", **form | {"name": " ", "use:there": "on"})
    assert (unnamed.status_code, 'name="use:there" checked' in unnamed.text) == (400, True)

    path = f"/start?run={first.run_id}"
    (same,) = {visitor.post(path, **form).headers["location"] for _ in range(2)}
    graded = visitor.post(path, **form | {"key": "another", "use:there": "on"}).headers["location"]
    same, graded = (team.admin.runs.get(location[-32:]) for location in (same, graded))
    assert (same.workflow, graded.subject, len(team.admin.runs.page().items)) == (first.workflow, first.subject, 3)
    assert graded.suite != first.suite
    assert team.admin.runs.workflow(graded.workflow).suite.grading.model_dump(exclude_defaults=True) == plan("there")
    assert visitor.post(f"/runs/{same.run_id}", do="cancel").status_code == 303
    assert team.until(same.run_id, lambda view: view.closed).status == "abandoned"


def test_a_run_that_did_not_succeed_says_why_to_those_who_may_read_it(served, team, sandbox):
    suite = shutil.copytree(DATASET, Path("suite"))
    write(suite / "duration.py", "import time; time.sleep(600)")
    write(suite / "evalledger.yaml", (DATASET / "evalledger.yaml").read_text() + "environment: {timeoutSeconds: 1}")
    assert served.cli("run", suite).data["status"] == "timed_out"
    pages = [Visitor(team, token).get("/runs/latest").text for token in (..., team.token("viewer"))]
    assert [("Timed out" in page, "Why it did not succeed" in page) for page in pages] == [(True, True), (True, False)]
