from contextlib import ExitStack
from functools import cache

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.paths import program

expect.set_options(timeout=40_000)


@pytest.fixture
def browser():
    """Call it for the browser. From then until the test ends, Playwright has an event loop running in this thread."""
    path = program("chromium")
    with ExitStack() as held:

        @cache
        def launched():
            chromium = held.enter_context(sync_playwright()).chromium
            return held.enter_context(chromium.launch(executable_path=path, args=["--disable-quic"]))

        yield launched


@pytest.fixture
def visit(browser, team):
    """Signs a new browser in. Any script error, dialog, blocked resource or outside request fails the test."""
    troubles = []

    def signed_in(token=None, **options):
        page = browser().new_context(base_url=team.server.url, **options).new_page()
        page.on("pageerror", troubles.append)
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda said: "Content Security Policy" in said.text and troubles.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(team.server.url) or troubles.append(sent.url))
        page.on("response", lambda answer: answer.status < 500 or troubles.append(answer.url))
        page.goto(team.http("POST", "/api/v1/me/console-links", token or ...).json()["path"])
        page.get_by_role("button", name="Sign in as").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Runs")
        return page

    yield signed_in
    assert troubles == []
