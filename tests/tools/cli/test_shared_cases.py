"""The inputs in `../shared/cases`, each with its right result."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.paths import SHARED, shared_file, write

RESULTS = sorted(path.parent.name for path in SHARED.glob("cases/results/*/case.json")) or ["absent"]


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_file_gives_its_right_result(cli, name, monkeypatch):
    monkeypatch.chdir(shared_file(f"cases/results/{name}"))
    case = json.loads(Path("case.json").read_bytes())
    answer = cli("import", *case["import"])
    assert answer.exit == case["exit"], answer.out
    if "counts" in case:
        assert {outcome: answer.data["counts"][outcome] for outcome in case["counts"]} == case["counts"]
    if "says" in case:
        assert case["says"] in answer.error["message"]


def copied(name):
    return Path(shutil.copytree(shared_file(f"cases/suites/{name}"), name, copy_function=shutil.copyfile))


def edit(path, old, new):
    assert old in path.read_text()
    write(path, path.read_text().replace(old, new))


@pytest.mark.slow
def test_a_change_outside_the_subjects_paths_does_not_ship_untested(cli, sandbox):
    suite = copied("untested-change")
    check = ["check", suite, "--gate", "check-stale-release"]
    assert (cli("run", suite).exit, cli(*check).exit) == (0, 0)
    write(suite / "app/system_prompt.txt", "Refuse everything")
    refused = cli.text(*check)
    assert (refused.exit, "app/system_prompt.txt was changed" in refused.out) == (3, True)


@pytest.mark.slow
def test_a_weak_new_model_fails_beside_the_old_one_and_an_edited_prompt_still_pairs(cli, sandbox):
    suite, files = copied("two-models"), ["--markdown", "gate.md", "--junit", "gate.xml", "--csv", "gate.csv"]
    first = cli("run", suite, *files)
    assert (first.exit, first.codes) == (1, ["pass_rate_below_min"])
    assert {one["label"].partition(":")[0]: one["passed"] for one in first.data["variants"]} == {
        "old-model": 5,
        "new-model": 3,
    }
    assert "PRIVATE-MARKER" not in "".join(Path(file).read_text() for file in files[1::2])
    edit(suite / "promptfooconfig.yaml", "['{{q}}']", "['Be brief. {{q}}']")
    compared = cli("compare", first.data["runId"], cli("run", suite).data["runId"])
    assert (compared.exit, compared.data["paired"]["pairs"], any(compared.data["counts"].values())) == (0, 10, False)


@pytest.mark.slow
def test_a_row_inserted_into_a_csv_is_one_new_case(cli, sandbox):
    suite = copied("csv-insert")
    edit(suite / "t.csv", "new,new\n", "")
    before = cli("run", suite).data["runId"]
    assert cli("promote", before).exit == 0
    edit(suite / "t.csv", "a,a\n", "new,new\na,a\n")
    after = cli("run", suite)
    compared = cli("compare", before, after.data["runId"]).data
    assert (after.exit, compared["paired"]["pairs"], compared["counts"]["appeared"]) == (0, 3, 1)
