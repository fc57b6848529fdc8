"""The console behind a real nginx, which ends TLS."""

import socket
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.cli import eventually
from tests.support.console import end_sign_ins, field, press
from tests.support.paths import program, write
from tests.support.tls import write_certificate

pytestmark = pytest.mark.slow

# nginx's defaults stay, so the server sees its own address as `Host`, and must not build a redirect from that.
CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {
        listen 127.0.0.1:%d ssl;
        ssl_certificate cert.pem;
        ssl_certificate_key key.pem;
        location / {
            proxy_pass %s;
            proxy_redirect off;
            proxy_set_header X-Forwarded-Proto https;
        }
    }
}
"""


@pytest.fixture
def proxy(team):
    """The origin of an nginx in front of the team's server."""
    command = [program("nginx"), "-p", Path.cwd(), "-c", "nginx.conf", "-e", "stderr"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    write_certificate()
    write("nginx.conf", CONFIG % (port, team.server.url))
    with subprocess.Popen(command) as nginx:
        try:
            eventually(lambda: Path("nginx.pid").exists() or nginx.poll() is not None)
            assert nginx.poll() is None
            yield f"https://127.0.0.1:{port}"
        finally:
            nginx.terminate()


def test_behind_a_tls_proxy_a_person_signs_in_sends_a_form_and_sees_it_finish(served, team, proxy, new_browser):
    served.answers("one")
    page = new_browser(proxy, ignore_https_errors=True)  # Any request that leaves this origin fails the test.
    page.goto("/")
    page.goto(f"/console/runs/{served.run}")
    assert [cookie["secure"] for cookie in page.context.cookies()] == [True, True]
    page.goto(team.admin.tokens.console_link().path)
    press(page, "Sign in as admin")
    expect(page).to_have_url(f"{proxy}/console/runs/{served.run}")
    assert [(cookie["secure"], cookie["httpOnly"]) for cookie in page.context.cookies()] == [(True, True)]

    end_sign_ins(team)
    press(page, "Decide again")
    field(page, "token").fill(team.admin_token)
    press(page, "Sign in")
    press(page, "Send it now")
    expect(page.locator("[data-live]")).not_to_have_count(0)
    page.evaluate("window.neverLoadedAgain = true")
    served.worker()
    expect(page.locator("[data-live]")).to_have_count(0)
    assert page.evaluate("window.neverLoadedAgain")
    assert [decision.closed for decision in team.admin.decisions.page(served.run).items] == [True]

    press(page, "Sign out")
    page.goto("/console/runs")
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")
