"""`evalledger console` with no server."""

import json
import os
import signal
import socket
import threading
from pathlib import Path

import httpx2
import psutil
import pytest
from playwright.sync_api import expect

from evalledger._home import Home
from evalledger._local.console_sign_in import user_of_connection
from evalledger._local.ledger import open_ledger
from tests.support.cli import eventually, start
from tests.support.console import field, hidden_field, press
from tests.support.grading_driver import GradingDriver, assertion, judge, plan, reply_as_judge, validator
from tests.support.paths import DATASET, write

pytestmark = pytest.mark.slow


@pytest.fixture
def open_console():
    """Starts the command, and returns its process, its origin and its link."""
    started = []

    def opened(*options, **variables):
        started.append(start("console", *options, **{"BROWSER": "", "DISPLAY": "", "WAYLAND_DISPLAY": ""} | variables))
        link = json.loads(started[-1].stdout.readline())["data"]["url"]
        return started[-1], link.partition("/console")[0], link

    yield opened
    for process in started:
        process.kill()
        process.communicate()


def stop(process):
    """Presses Ctrl-C, and returns the exit code and whatever else was printed on standard output."""
    process.send_signal(signal.SIGINT)
    return process.wait(120), process.stdout.read()


def sign_in(http, link):
    """Signs an HTTP client in, and returns the token for its forms."""
    form = {"csrf": hidden_field(http.get(link).text, "csrf"), "link": link.partition("link=")[2]}
    assert http.post("/console/sign-in", data=form).status_code == 303
    return hidden_field(http.get("/console/runs").text, "csrf")


def test_the_operator_samples_regrades_labels_and_decides_while_commands_keep_working(
    embedded, tool, upstream, open_console, new_browser
):
    driver = GradingDriver(embedded, tool, upstream)
    driver.configure()
    driver.save(validator())
    driver.answers("good", "bad one")
    process, origin, link = open_console()
    page = new_browser(origin)
    page.goto(link)
    press(page, "Sign in as the operator")

    page.goto(f"/console/evaluators/sources?run={driver.run}")
    page.get_by_label("case-0").check()
    press(page, "Sample the ticked answers")
    expect(page.locator("#pass")).to_contain_text("1 answered")

    page.goto(f"/console/runs/{driver.run}/regrade")
    page.get_by_label("sources", exact=True).check()
    expect(page.locator("#readiness header")).to_have_text("Readiness" + "Ready")
    press(page, "Start grading")
    expect(page.locator("#pass")).to_contain_text("1 passed")
    expect(page.locator("[data-live]")).to_have_count(0)

    page.goto(f"/console/review/{driver.run}?score=outcome")
    field(page, "comment").fill("read in the console")
    press(page, "It fails")
    page.goto(f"/console/runs/{driver.run}")
    press(page, "Decide again")
    expect(page.locator("[data-live]")).to_have_count(0)

    with open_ledger(Home.from_environment()) as local:
        assert [(one.by, one.comment) for one in local.api.labels.page(driver.run).items] == [
            (None, "read in the console")
        ]
        assert [one.status for one in local.api.decisions.page(driver.run).items] == ["completed"]
    driver.answers("recorded meanwhile")
    page.goto("/console/runs")
    expect(page.locator("main")).to_contain_text(driver.run[:12])
    for path in page.locator(".side nav a").evaluate_all("links => links.map(link => link.href)"):
        assert page.goto(path).status == 200, path
    assert stop(process) == (0, "")
    assert driver.is_sound()


def test_only_its_link_opens_it_only_on_loopback_and_nothing_outlasts_it(cli, sql, open_console):
    browser = write("browser", '#!/bin/sh\necho noise\necho "$1" > opening\nmv opening opened\n').resolve()
    browser.chmod(0o700)
    process, origin, link = open_console(BROWSER=str(browser))
    port = int(origin.rpartition(":")[2])
    listening = [one.laddr for one in psutil.Process(process.pid).net_connections() if one.status == "LISTEN"]
    assert listening == [("127.0.0.1", port)]
    assert cli("console", "--port", port).error["code"] == "address_unavailable"
    eventually(Path("opened").exists)
    opened = Path("opened").read_text().strip()
    assert link.partition("link=")[2] not in opened

    with httpx2.Client(base_url=origin, timeout=60) as http, httpx2.Client(base_url=origin) as second:
        assert origin + http.get(opened).headers["location"] == link
        assert [http.get(path).status_code for path in ("/console/runs", "/api/v1/runs")] == [303, 404]
        assert http.get(link, headers={"Host": f"example.invalid:{port}"}).status_code == 400
        sign_in(http, link)
        assert second.get(link).status_code == 401
        assert (cli("token", "list").data["tokens"], sql("SELECT FROM evalledger.sign_ins").rowcount) == ([], 0)
        assert stop(process) == (0, "")
        assert open_console("--port", port)[1] == origin
        assert http.get("/console/runs").status_code == 303


def test_it_takes_only_its_own_work_and_ctrl_c_cancels_that(cli, tool, upstream, open_console):
    driver = GradingDriver(cli, tool, upstream)
    driver.configure()
    driver.save(judge(), assertion("there", "/output"))
    driver.answers(*(f"answer {number}" for number in range(200)))
    is_called, may_answer = threading.Event(), threading.Event()
    upstream.behave = lambda call: (is_called.set(), may_answer.wait(120), reply_as_judge(call))
    process, origin, link = open_console()
    with open_ledger(Home.from_environment()) as local, httpx2.Client(base_url=origin, timeout=60) as http:
        others = local.api.passes.request(driver.run, {"plan": plan("there")}).pass_id
        form = {"csrf": sign_in(http, link), "do": "start", "use:judge": "on", "anyway": "on"}
        own = http.post(f"/console/runs/{driver.run}/regrade", data=form).headers["location"][-32:]
        assert is_called.wait(120)
        process.send_signal(signal.SIGINT)
        assert any("Cancelling" in line for line in process.stderr)
        may_answer.set()
        assert process.wait(120) == 0
        assert [local.api.passes.get(one).status for one in (own, others)] == ["cancelled", "queued"]


def test_a_run_is_started_only_where_there_is_a_sandbox(cli, sandbox, open_console):
    first = cli("run", DATASET, "--managed").data["runId"]
    _, origin, link = open_console(PATH="")
    with httpx2.Client(base_url=origin, timeout=60) as http:
        sign_in(http, link)
        assert [path for path in ("runs", "runs/latest") if "/console/start" in http.get(f"/console/{path}").text] == []
        assert "sandbox" in http.get("/console/start").text
    _, origin, link = open_console()
    with httpx2.Client(base_url=origin, timeout=60) as http, open_ledger(Home.from_environment()) as local:
        form = {"csrf": sign_in(http, link), "do": "start", "name": "again"}
        run = http.post(f"/console/start?run={first}", data=form).headers["location"][-32:]
        eventually(lambda: local.api.runs.get(run).closed)
        assert local.api.runs.get(run).status == "succeeded"


def test_a_connection_is_traced_to_its_user():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        own, port = client.getsockname()[1], server.getsockname()[1]
        assert (user_of_connection(own, port), user_of_connection(port, port)) == (os.getuid(), None)
