"""Signing in to the console and out, with tokens and links."""

import re

import pytest
from psycopg.sql import SQL, Identifier

from evalledger_ingestion.control import tokens
from evalledger_kernel.canonical import digest
from tests.support.console import ConsoleClient, end_sign_ins, hidden_field
from tests.support.server import problem

pytestmark = pytest.mark.slow


def is_signed_in(visitor):
    return {200: True, 303: False}[visitor.get("/runs").status_code]


def test_a_page_sends_an_anonymous_visitor_to_sign_in_and_back(team):
    visitor = ConsoleClient(team, None)
    assert visitor.get("/cost?a=1").headers["location"] == "/console/sign-in?next=%2Fconsole%2Fcost%3Fa%3D1"
    answer = visitor.post("/sign-in", token=f" {team.admin_token}\n", next="/console/cost?a=1")
    assert answer.headers["location"] == "/console/cost?a=1"


def test_a_bearer_token_does_not_open_a_page(team):
    assert team.http("GET", "/console/runs").status_code == 303


def test_a_wrong_token_is_refused_and_not_echoed(team):
    refused = ConsoleClient(team, None).post("/sign-in", token="evl_mistyped")
    assert refused.status_code == 401
    assert "not one of this server" in refused.text
    assert "evl_mistyped" not in refused.text


def test_signing_in_sets_a_new_cookie_that_is_neither_a_token_nor_stored(team):
    visitor = ConsoleClient(team, None)
    before = dict(visitor.http.cookies)
    cookie = visitor.post("/sign-in", token=team.admin_token).headers["set-cookie"]
    assert re.fullmatch(r"evalledger_\w+=[\w-]{54}; HttpOnly; Path=/console; SameSite=lax", cookie)
    assert dict(visitor.http.cookies) != before
    (secret,) = dict(visitor.http.cookies).values()
    assert problem(team.http("GET", "/api/v1/me", secret)) == (401, "unauthenticated")
    assert secret not in str(team.server.sql("SELECT * FROM evalledger.sign_ins"))


def test_signing_in_never_redirects_to_another_site(team):
    visitor = ConsoleClient(team)
    for elsewhere in ("//example.invalid", "https://example.invalid/console/runs", "/console/\\example.invalid"):
        visitor.get("/runs")
        assert visitor.post("/sign-in", token=team.admin_token, next=elsewhere).headers["location"] == "/console/runs"


def test_pages_have_a_strict_content_security_policy(team):
    policy = ConsoleClient(team).get("/runs").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


def test_a_link_signs_in_once_and_only_by_its_button(team, remote):
    link = remote("console").data["url"].partition("link=")[2]
    first, second = ConsoleClient(team, None), ConsoleClient(team, None)
    assert "Sign in as admin" in first.get(f"/sign-in?link={link}").text
    assert not is_signed_in(first)
    assert [one.post("/sign-in", link=link).status_code for one in (first, second)] == [303, 401]
    assert [is_signed_in(first), is_signed_in(second)] == [True, False]


def test_signing_out_ends_the_sign_in_for_every_copy_of_the_cookie(team):
    first, second = ConsoleClient(team), ConsoleClient(team, None)
    second.http.cookies = dict(first.http.cookies)
    assert is_signed_in(second)
    first.post("/sign-out")
    assert not is_signed_in(second)


def test_revoking_a_token_ends_its_sign_ins(team, remote):
    token = team.token("viewer")
    visitor = ConsoleClient(team, token)
    remote("token", "revoke", token)
    assert not is_signed_in(visitor)


def test_sign_ins_and_links_expire(team, remote):
    visitor, link = ConsoleClient(team), remote("console").data["url"].partition("link=")[2]
    end_sign_ins(team)
    assert (is_signed_in(visitor), visitor.get(f"/sign-in?link={link}").status_code) == (False, 401)


def test_a_sign_in_that_was_edited_or_planted_in_the_database_opens_nothing(team):
    edits = {"token": tokens.id_of(team.admin_token), "expires_at": "2999"}
    for column, value in edits.items():
        visitor = ConsoleClient(team, team.token("viewer"))
        ((name, secret),) = dict(visitor.http.cookies).items()
        assert is_signed_in(visitor)
        edit = SQL("UPDATE evalledger.sign_ins SET {} = %s WHERE digest = %s").format(Identifier(column))
        assert team.server.sql(edit, [value, digest(secret.encode())])
        assert not is_signed_in(visitor)
    planted = "p" * len(secret)
    row = [digest(planted.encode()), team.name, edits["token"]]
    team.server.sql("INSERT INTO evalledger.sign_ins VALUES (%s, 'cookie', %s, %s, '2999')", row)
    visitor.http.cookies = {name: planted}
    assert not is_signed_in(visitor)


def test_a_port_is_refused_when_a_server_is_set(remote):
    assert remote("console", "--port", 0).error["code"] == "usage"


def test_another_site_can_neither_sign_in_nor_out_nor_have_a_form_kept(team):
    visitor = ConsoleClient(team)
    for headers in ({"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"}):
        assert visitor.post("/sign-out", headers=headers).status_code == 403
    for headers in ({}, {"Origin": "http://example.invalid"}, {"Origin": "null"}):
        assert visitor.post("/sign-out", csrf="", headers=headers).status_code == 403
        assert visitor.post("/sign-in", csrf="", token=team.admin_token, headers=headers).status_code == 403
    assert is_signed_in(visitor)
    end_sign_ins(team)
    refused = visitor.post("/hosts", pem="typed", headers={"Sec-Fetch-Site": "cross-site"})
    assert (refused.status_code, 'name="kept"' in refused.text) == (403, False)


def test_over_plain_http_the_origin_shows_that_a_form_is_from_an_older_tab(team):
    visitor = ConsoleClient(team)
    visitor.post("/sign-in", token=team.admin_token)
    assert visitor.post("/sign-out", headers={"Origin": team.server.url}).status_code == 303
    assert not is_signed_in(visitor)


def test_the_largest_form_is_kept_unreadable_and_an_altered_one_is_not_offered(team):
    visitor, typed = ConsoleClient(team), "typed-" * 170_000
    end_sign_ins(team)
    ended = visitor.post("/hosts", pem=typed)
    kept = hidden_field(ended.text, "kept")
    assert (ended.status_code, "typed-" in ended.text) == (401, False)
    mistyped = visitor.post("/sign-in/resume", kept=kept, token="evl_mistyped")
    assert (mistyped.status_code, hidden_field(mistyped.text, "kept")) == (401, kept)
    assert hidden_field(visitor.post("/sign-in/resume", kept=kept, token=team.admin_token).text, "pem") == typed
    visitor.get("/runs")
    assert visitor.post("/sign-in/resume", kept=f"{kept[:50]}é{kept[55:]}", do="continue").status_code == 403
