"""Whatever a release stored can be erased from, and loses only what was erased. A new fixture joins by being there."""

import json
import shutil
from pathlib import Path

import pytest

from evalledger_kernel.canonical import digest
from tests.support.paths import FIXTURES, write
from tests.support.records import answers, event_bodies, write_answers
from tests.tools.verify.test_released_formats import restore

pytestmark = pytest.mark.slow


def released(pattern):
    return sorted(str(path.relative_to(FIXTURES)) for path in FIXTURES.glob(f"format-*/{pattern}"))


def saved_answers(cli, *run):
    """Returns each row's saved answer by the row's number, or None where it cannot be read."""
    return {row["index"]: row["savedAnswer"] for row in cli("show", *run, "--all").data["rows"]}


def without_first(saved):
    """Returns the number of the first answer that can be read, and the answers as they are once it is erased."""
    row = min(number for number, answer in saved.items() if answer)
    return row, saved | {row: None}


@pytest.mark.parametrize("dump", released("database.sql"))
def test_one_answer_and_then_each_run_is_erased_from_a_released_database(cli, sql, home, dump):
    folder = (FIXTURES / dump).parent
    restore(folder, sql, home)
    runs = cli("runs").data["runs"]
    expected = {run["runId"]: saved_answers(cli, run["runId"]) for run in runs}
    assert any(expected.values()) != (folder.name == "format-7")  # Its runs have suites' files, and no rows.
    for run in (run for run, saved in expected.items() if saved):
        assert {run: saved_answers(cli, run) for run in expected} == expected
        row, expected[run] = without_first(expected[run])
        assert cli("erase", run, "--row", row, "--yes").exit == 0
        assert cli("export", run, "--out", run).exit == cli("verify", run).exit == 0
        assert len(answers(run)) == sum(map(bool, expected[run].values()))
    assert {run: saved_answers(cli, run) for run in expected} == expected

    for run, saved in expected.items():
        assert cli("erase", run, "--yes").exit == 0
        assert saved_answers(cli, run) == dict.fromkeys(saved)
    assert [run["gate"] for run in cli("runs").data["runs"]] == [run["gate"] for run in runs]
    assert cli("audit").exit == 0


def trust_for(bundle):
    """Returns the options that trust a released bundle's signer."""
    if bundle.name == "metered-bundle":
        return "--key", bundle.with_name("metered-host.pub.pem")
    trust = bundle.with_name("trust.json")
    return ("--trust", trust) if trust.exists() else ("--key", bundle.with_name("host.pub.pem"))


def leave_out(row):
    """Takes a row's answer out of `bundle`, with the native results and logs, as the guide to verifying says."""
    rows = (signed for body in event_bodies("measurements.projected") for signed in body["rows"])
    names = {signed["answer"] for signed in rows if signed["index"] == row}
    names |= {body["digest"] for body in event_bodies("artifact.committed")}
    for name in names:
        for path in Path("bundle/artifacts").glob(f"*/{name[7:]}"):
            path.unlink()
    if Path("bundle/answers.jsonl").exists():
        write_answers([answer for answer in answers() if digest(answer) not in names])
    manifest = json.loads(Path("bundle/manifest.json").read_bytes())
    manifest["artifacts"] |= dict.fromkeys(names, "omitted")
    write("bundle/manifest.json", json.dumps(manifest))


@pytest.mark.parametrize("name", released("*bundle*"))
def test_one_answer_is_taken_out_of_a_released_bundle(embedded, name):
    source = FIXTURES / name
    trust = trust_for(source)
    if source.is_dir():
        shutil.copytree(source, "bundle")
    else:
        shutil.unpack_archive(source, "bundle")
    gate = embedded("verify", "bundle", *trust).data["gate"]
    row, expected = without_first(saved_answers(embedded, "./bundle", *trust))
    leave_out(row)
    assert embedded("verify", "bundle", *trust).data["gate"] == gate
    assert saved_answers(embedded, "./bundle", *trust) == expected
    assert sum(map(bool, expected.values())) == len(expected) - 1


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("format-1/bundle", "host.pub.pem"),
        ("format-3/bundle", "host.pub.pem"),
        ("format-5/offline-bundle", "host.pub.pem"),
        ("format-7/metered-bundle", "metered-host.pub.pem"),
        ("format-11/bundle", "host.pub.pem"),
    ],
)
def test_a_released_bundle_is_published_and_one_answer_is_erased(cli, any_date, name, key):
    source = FIXTURES / name
    assert cli("host", "enrol", source.with_name(key)).exit == 0
    run = cli("publish", source).data["runId"]
    saved = saved_answers(cli, run)
    assert all(saved.values())
    row, expected = without_first(saved)
    assert cli("erase", run, "--row", row, "--yes").exit == 0
    assert saved_answers(cli, run) == expected
    assert cli("export", run, "--out", "erased").exit == cli("verify", "erased").exit == cli("audit").exit == 0
