"""Commands that use a server: their tokens, their addresses, and answers that match the local ledger's."""

import pytest

from tests.support.cli import finish, start
from tests.support.paths import DATASET, MIXED


def test_a_missing_wrong_or_weak_token_exits_4_and_nothing_is_recorded_locally(team, remote, home, monkeypatch):
    viewer = team.token("viewer")
    for token in ("", "nonsense \u00e9", team.admin_token[:-1], viewer):
        monkeypatch.setenv("EVALLEDGER_TOKEN", token)
        answer = remote("import", MIXED)
        assert (answer.exit, team.admin_token[-20:-1] in answer.out) == (4, False)
    assert not home.postgres.exists()


def test_a_token_for_another_team_is_refused(remote, home, monkeypatch):
    monkeypatch.setenv("EVALLEDGER_TEAM", "another")
    assert (remote("runs").error["code"], home.postgres.exists()) == ("wrong_team", False)


def test_a_viewer_sees_a_verdict_and_none_of_its_content(team, remote, monkeypatch):
    remote("host", "enrol", remote("host", "key").data["file"])
    remote("import", MIXED)
    monkeypatch.setenv("EVALLEDGER_TOKEN", f" {team.token('viewer')}\r\n")
    shown = remote.text("show")
    assert (shown.exit, "70%" in shown.out, "evaluation.content.read" in shown.out, " T07" in shown.out) == (
        0,
        True,
        True,
        False,
    )
    assert remote("team", "show").data["permissions"] == ["evaluation.read", "observability.read"]


@pytest.mark.slow
def test_runs_imports_and_reads_give_the_same_answers_against_a_server(cli, team, sandbox, monkeypatch):
    def answers(name):
        made = [cli("run", DATASET, "--out", name), cli("import", MIXED), cli("import", MIXED), cli("show", "--all")]
        assert cli("verify", name).exit == cli("doctor").exit == 0
        varying = ("runId", "team", "startedAt", "position", "bundle")
        return [
            (
                answer.exit,
                answer.data
                | dict.fromkeys(varying)
                | {"rows": [(row["label"], row["outcome"]) for row in answer.data["rows"]]}
                | {"standing": answer.data["standing"] | dict.fromkeys(("decision", "position"))},
            )
            for answer in made
        ]

    local = answers("local")
    monkeypatch.setenv("EVALLEDGER_SERVER", team.server.url + "/")
    monkeypatch.setenv("EVALLEDGER_TOKEN", team.admin_token)
    cli("host", "enrol", cli("host", "key").data["file"])
    assert answers("served") == local
    assert (len(team.admin.runs.page().items), cli("team", "list").data["teams"]) == (2, [team.name])


@pytest.mark.slow
def test_the_same_import_sent_to_a_server_at_once_is_one_run(team, remote):
    remote("host", "enrol", remote("host", "key").data["file"])
    answers = list(map(finish, [start("import", MIXED) for _ in range(3)]))
    assert (len({answer.data["runId"] for answer in answers}), len(team.admin.runs.page().items)) == (1, 1)


def test_a_wrong_port_or_path_is_named(team, remote, monkeypatch):
    for url in (team.server.internal_url, f"{team.server.url}/api/v1"):
        monkeypatch.setenv("EVALLEDGER_SERVER", url)
        assert f"{url} has no" in remote("runs").error["message"]
