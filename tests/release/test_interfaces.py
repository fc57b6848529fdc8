"""The command line, the SDK and the HTTP API are what their snapshots say, and the snapshots only grow."""

import json
import shutil
from typing import Annotated

import pytest
import typer

import evalledger
from evalledger._cli import main
from evalledger._client.runs import Runs
from evalledger_api.public.app import document
from evalledger_schemas.views import RunView
from tests.release.interfaces import INTERFACES, command_line, http_api, sdk
from tests.release.snapshot import FOLDER, breaks, read, text_of, update


@pytest.mark.parametrize("name", INTERFACES)
def test_an_interface_is_its_snapshot(name):
    now, path = INTERFACES[name](), FOLDER / f"{name}.txt"
    assert list(breaks(read(path), now)) == [], "a program that was written against a release would break"
    assert text_of(now).splitlines() == path.read_text().splitlines(), "run `python -m tests.release.snapshot`"


def with_runs(function):
    """The command line, with another `runs`."""
    (other := typer.Typer(add_completion=False)).command()(function)
    command = typer.main.get_command(main.app)
    command.commands["runs"] = typer.main.get_command(other)
    return command_line(command)


def dropped(as_json: main.Json = False): ...
def another_default(limit: main.Limit = 20, as_json: main.Json = False): ...
def now_required(limit: main.Limit, as_json: main.Json = False): ...
def narrower(limit: Annotated[int, typer.Option(min=1, max=60)] = 50, as_json: main.Json = False): ...
def one_more_needed(team: str, limit: main.Limit = 50, as_json: main.Json = False): ...
def one_more_allowed(limit: main.Limit = 50, as_json: main.Json = False, team: str = ""): ...


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FOLDER, tmp_path / "snapshots")


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (dropped, "--limit: removed"),
        (another_default, "--limit: `default` was 50, and is 20"),
        (now_required, "--limit: `required` was unset, and is true"),
        (narrower, "and is 60"),
        (one_more_needed, "argument 1: new, and required"),
    ],
)
def test_the_updater_refuses_a_command_that_would_break_a_script_and_writes_nothing(copy, function, why):
    refused = update(copy, {"cli": with_runs(function)})
    assert any(one.startswith("evalledger runs > ") and one.endswith(why) for one in refused), refused
    assert (copy / "cli.txt").read_text() == (FOLDER / "cli.txt").read_text()


def test_an_addition_differs_from_the_snapshot_until_the_updater_takes_it_and_then_it_must_stay(copy):
    added = with_runs(one_more_allowed)
    assert text_of(added) != (copy / "cli.txt").read_text()
    assert (update(copy, {"cli": added}), read(copy / "cli.txt")) == ([], added)
    assert update(copy, {"cli": command_line()}) == ["evalledger runs > --team: removed"]


def test_a_change_to_the_sdk_is_found_in_its_names_its_groups_and_its_results(monkeypatch):
    def get(self, team: str, run: str, *, position: int | None = 0) -> RunView: ...

    before = sdk()
    monkeypatch.setattr(Runs, "get", get)
    monkeypatch.delattr(Runs, "erase")
    monkeypatch.delitem(RunView.model_fields, "counts")
    monkeypatch.setattr(evalledger, "__all__", [name for name in evalledger.__all__ if name != "Page"])
    assert set(breaks(before, sdk())) >= {
        "Client.runs.get > team: new, and required",
        "Client.runs.get > run: `position` was 1, and is 2",
        "Client.runs.get > position: `default` was null, and is 0",
        "Client.runs.erase: removed",
        "RunView > counts: removed",
        "evalledger > Page: removed",
    }


def test_the_api_may_give_more_and_ask_less_but_not_the_reverse():
    api, before = json.loads(document()), http_api()
    runs, schemas = api["paths"]["/api/v1/runs"], api["components"]["schemas"]
    asked, given = schemas["RunRequest"], schemas["RunView"]
    for schema in (asked, given):
        schema["properties"]["note"] = {"type": "string"}
    given["required"].append("note")
    asked["required"].remove("name")
    asked["properties"]["name"]["maxLength"] += 1
    assert (list(breaks(before, http_api(api))), http_api(api) == before) == ([], False)

    asked["required"].append("note")
    given["required"].remove("runId")
    runs["get"]["x-permissions"].append("team.administer")
    next(one for one in runs["get"]["parameters"] if one["name"] == "verdict")["schema"]["anyOf"][0]["enum"].pop()
    assert sorted(one.partition(" was ")[0] for one in breaks(before, http_api(api))) == [
        "GET /api/v1/runs > query verdict: `choices`",
        "GET /api/v1/runs: `x-permissions`",
        "RunRequest > note: new, and required",
        "RunView > runId: `always`",
    ]
