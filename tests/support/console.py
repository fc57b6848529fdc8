"""Drives the web console, with a browser or with plain HTTP."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx2


def in_another_thread(function, *arguments, **options):
    """Calls a function in another thread, so that it can start an event loop while a browser is being driven."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments, **options).result()


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def follow(page, name, within="main"):
    with page.expect_navigation():
        page.locator(within).get_by_role("link", name=name).first.click()


def field(page, name):
    return page.locator(f'[name="{name}"]')


def end_sign_ins(team):
    """Makes each of the team's sign-ins and links expire."""
    team.server.sql("UPDATE evalledger.sign_ins SET expires_at = '2020' WHERE team = %s", [team.name])


def hidden_field(text, name):
    """Returns the value of a hidden form field."""
    return re.search(rf'name="{name}" value="([^"]*)"', text)[1]


class ConsoleClient:
    """An HTTP client of the console. It keeps its cookie, and sends each form with the last page's CSRF token."""

    def __init__(self, team, token=...):
        self.http = httpx2.Client(base_url=f"{team.server.url}/console", timeout=60)
        self.get("/sign-in")
        if token:
            assert self.post("/sign-in", token=team.admin_token if token is ... else token).status_code == 303
            self.get("/runs")

    def get(self, path):
        answer = self.http.get(path)
        if 'name="csrf"' in answer.text:
            self.csrf = hidden_field(answer.text, "csrf")
        return answer

    def post(self, path, files=None, headers=None, **fields):
        return self.http.post(path, data={"csrf": self.csrf} | fields, files=files, headers=headers)
