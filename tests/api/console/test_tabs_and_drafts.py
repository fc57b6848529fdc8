"""What any page does, in a real browser, about an ended sign-in, a second tab, a double click and a refusal."""

import pytest
from playwright.sync_api import expect

from evalledger_host.keyfiles import public_pem
from tests.support.console import end_sign_ins, field, press
from tests.support.streams import OTHER_HOST

pytestmark = pytest.mark.slow

PEM = public_pem(OTHER_HOST.public_key).decode()


def sign_in(page, token):
    field(page, "token").fill(token)
    press(page, "Sign in")


def link_of(team):
    return team.server.url + team.admin.tokens.console_link().path


def enrol(page):
    with page.expect_navigation():
        page.locator("form", has=field(page, "pem")).get_by_role("button").last.click()


def test_without_scripts_a_form_outlasts_its_sign_in_and_only_its_author_can_send_it(team, visit):
    other, page = team.token("admin"), visit(java_script_enabled=False)
    page.goto("/console/hosts")
    field(page, "pem").fill(PEM)
    size = team.size()
    end_sign_ins(team)
    enrol(page)
    expect(page.get_by_role("alert")).to_contain_text("Your sign-in has ended, so nothing was done")
    press(page, "I have signed in with another tab")
    expect(page.get_by_role("alert")).to_contain_text("not signed in yet")

    sign_in(page, other)
    expect(page.get_by_role("alert")).to_contain_text("Someone else filled in this form")
    assert PEM.splitlines()[1] not in page.content()

    sign_in(page, link_of(team))
    expect(page.locator("main")).to_contain_text(PEM.splitlines()[1])
    assert team.size() == size
    press(page, "Send it now")
    assert [host.key_id for host in team.admin.hosts.page().items] == [OTHER_HOST.key_id]


def test_the_editor_carries_on_after_a_sign_in_with_another_tab_but_not_as_another_person(team, visit):
    page = visit()
    page.goto("/console/editor")
    end_sign_ins(team)
    field(page, "id").fill("half-written")
    expect(page.locator("#signed-out")).to_be_visible()
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Sign in with another tab").click()
    tab = opened.value
    sign_in(tab, team.admin_token)
    field(page, "score_name").fill("kept-score")
    expect(page.locator("#document")).to_contain_text("kept-score")
    expect(page.locator("#signed-out")).to_be_hidden()

    press(tab, "Sign out")
    sign_in(tab, team.token("admin"))
    press(page, "Next")
    expect(page.get_by_role("alert")).to_contain_text("Someone else")
    assert "half-written" not in page.content()
    press(tab, "Sign out")
    sign_in(tab, team.admin_token)
    press(page, "I have signed in with another tab")
    press(page, "Send it now")
    expect(page.locator("#document")).to_contain_text("half-written")


def test_a_link_leads_to_the_address_that_was_asked_for_and_every_tab_can_sign_in_and_out(team, new_browser):
    first = new_browser(team.server.url)
    second, third = first.context.new_page(), first.context.new_page()
    second.goto("/console/hosts")
    first.goto("/console/runs?name=a%20b%26c&verdict=fail")
    third.goto(link_of(team))
    press(third, "Sign in as admin")
    expect(third).to_have_url("/console/runs?name=a%20b%26c&verdict=fail")
    first.reload()
    expect(first).to_have_url(third.url)

    sign_in(second, team.admin_token)
    expect(second).to_have_url("/console/hosts")
    for tab in (first, second):
        press(tab, "Sign out")
        expect(tab.get_by_role("heading", level=1)).to_have_text("Sign in")
        expect(tab.get_by_role("alert")).to_have_count(0)
    third.goto(link_of(team))
    press(third, "Sign in as admin")
    expect(third).to_have_url("/console/runs")


def test_a_double_click_sends_a_form_once_even_if_its_second_half_lands_on_the_next_page(team, visit):
    page, sent = visit(), []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    page.goto("/console/hosts")
    field(page, "pem").fill("not a key")
    button = page.locator("form", has=field(page, "pem")).get_by_role("button").last
    with page.expect_navigation():
        is_sent = button.evaluate("""(button) => {
            const outcomes = [];
            addEventListener("submit", (event) => outcomes.push(!event.defaultPrevented));
            button.click();
            button.click();
            return outcomes;
        }""")
    assert is_sent == [True, False]

    field(page, "pem").fill(PEM)
    button.hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(page.locator("html")).not_to_have_attribute("data-sending", "", timeout=1)
    assert (len(sent), team.admin.hosts.page().items) == (1, [])
    enrol(page)
    assert (len(sent), len(team.admin.hosts.page().items)) == (2, 1)


def test_a_refusal_names_the_missing_permission_and_a_bad_address_is_explained(team, visit):
    run, page = team.recorded().run, visit(team.token("viewer"))
    for path, words in {
        "editor": "This needs evaluation.manage",
        f"runs/{run}/cases/0": "Forbidden. This needs",
        "runs?cursor=x": "The cursor in this address cannot be used: go back to the list's first page",
        f"runs/{run}/cases/minus": "There is no such page",
    }.items():
        page.goto(f"/console/{path}")
        expect(page.locator("main")).to_contain_text(words)
