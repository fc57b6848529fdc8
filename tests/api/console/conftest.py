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
def new_browser(browser):
    """Opens a page in a new browser, which is not signed in, for the console at an origin.

    Any script error, dialog, blocked resource or outside request, in any of its tabs, fails the test.
    """
    troubles = []

    def opened(origin, **options):
        context = browser().new_context(base_url=origin, **options)
        context.on("weberror", lambda failure: troubles.append(failure.error))
        context.on("page", lambda tab: tab.on("dialog", lambda one: (troubles.append(one.message), one.dismiss())))
        context.on("console", lambda said: "Content Security Policy" in said.text and troubles.append(said.text))
        context.on("request", lambda sent: sent.url.startswith(origin) or troubles.append(sent.url))
        context.on("response", lambda answer: answer.status < 500 or troubles.append(answer.url))
        return context.new_page()

    yield opened
    assert troubles == []


@pytest.fixture
def visit(new_browser, team):
    """Signs a new browser in to the team's console."""

    def signed_in(token=None, **options):
        page = new_browser(team.server.url, **options)
        page.goto(team.http("POST", "/api/v1/me/console-links", token or ...).json()["path"])
        page.get_by_role("button", name="Sign in as").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Runs")
        return page

    return signed_in
