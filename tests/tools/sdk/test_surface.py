"""What the SDK offers, and the errors that it raises."""

import socket

import pytest

import evalledger


def test_the_sdk_offers_little_and_nothing_that_appends(team):
    offered = {name: getattr(evalledger, name) for name in evalledger.__all__}
    groups = [team.admin, *(group for name, group in vars(team.admin).items() if not name.startswith("_"))]
    methods = {name for group in groups for name in dir(group) if not name.startswith("_")}
    assert (len(offered), {"submit", "wait", "publish"} <= methods) == (11, True)
    assert not any(word in name for name in methods for word in ("append", "sign", "ingest", "admit"))


def test_a_callers_mistake_is_bad_input(team):
    for mistake in (
        lambda: team.admin.runs.get("0"),
        lambda: team.admin.submit("absent"),
        lambda: team.admin.runs.page(limit=0),
    ):
        with pytest.raises(evalledger.BadInputError):
            mistake()


def test_a_server_that_is_not_listening_is_unavailable(team):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        with evalledger.Client(url, team.admin_token) as client, pytest.raises(evalledger.UnavailableError):
            client.runs.page()
