"""Moving a run between ledgers, and erasing it."""

import io
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import evalledger
from evalledger_api.operations.host_session import HostSession
from evalledger_host.keyfiles import load_or_create_signer
from evalledger_host.recording import recorder
from evalledger_ingestion.content.upload import UploadedArchive
from evalledger_kernel.archive import ArchiveMember, archive_name, write_archive
from evalledger_kernel.canonical import digest
from tests.support.paths import MIXED, program, write
from tests.support.server import problem
from tests.support.streams import HOST, Stream, payload_of, resign
from tests.support.suites import promptfoo_lines

EVENTS, MANIFEST = Path("bundle/events.jsonl"), Path("bundle/manifest.json")


@pytest.fixture
def made_elsewhere(team, remote, monkeypatch):
    """A bundle from another home, and that home's key."""

    def make(*arguments, team_name=team.name):
        with monkeypatch.context() as elsewhere:
            elsewhere.delenv("EVALLEDGER_SERVER")
            elsewhere.setenv("EVALLEDGER_HOME", "laptop")
            elsewhere.setenv("EVALLEDGER_TEAM", team_name)
            return remote("import", *(arguments or [MIXED]), "--bundle-only", "--out", "bundle").data

    return make


def enrol(remote):
    assert remote("host", "enrol", "laptop/keys/host.pub.pem").exit == 0


def traces(team):
    return team.size(), team.server.sql("SELECT count(*) FROM evalledger.content WHERE team = %s", [team.name])


@pytest.mark.slow
def test_a_bundle_is_refused_until_its_key_is_enrolled_and_then_gives_one_run(
    team, remote, made_elsewhere, monkeypatch
):
    made, before = made_elsewhere(), traces(team)
    refused = remote("publish", "bundle")
    assert (refused.exit, refused.error["code"], traces(team)) == (4, "unknown_key", before)
    enrol(remote)
    with monkeypatch.context() as patched:
        patched.setenv("EVALLEDGER_TOKEN", team.token(permissions=["evaluation.publish"]))
        first, size, again = remote("publish", "bundle").data, team.size(), remote("publish", "bundle").data
    assert (first, team.size()) == ({"runId": made["runId"], "position": size, "repeated": False}, size)
    assert again == first | {"repeated": True}
    (listed,) = remote("runs").data["runs"]
    assert (listed["counts"], remote("show").data["rows"][0]["label"]) == (made["counts"], "T07")


def test_publishing_at_once_and_with_plain_tar_gives_one_run(team, remote, made_elsewhere):
    made_elsewhere()
    enrol(remote)
    size, body = team.size(), subprocess.check_output([program("tar"), "-C", "bundle", "-c", "."])
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: team.http("POST", "/api/v1/bundles", content=body).json(), range(4)))
    assert (sorted(answer["repeated"] for answer in answers), team.size()) == ([False, True, True, True], size + 8)


@pytest.mark.slow
def test_a_bad_bundle_leaves_no_trace(team, remote, made_elsewhere):
    made_elsewhere()
    enrol(remote)
    shutil.copytree("bundle", "good")
    lines, before, key = (
        EVENTS.read_bytes().splitlines(),
        traces(team),
        load_or_create_signer(Path("laptop/keys/host.pem")),
    )
    artifact = min(Path("bundle/artifacts/sha256").iterdir())
    lie = list(map(payload_of, lines))
    lie[-2]["data"] |= {"verdict": "pass", "reasons": []}

    def omit():
        artifact.unlink()
        write(MANIFEST, MANIFEST.read_text().replace(f'{artifact.name}": "present', f'{artifact.name}": "omitted'))

    for code, damage in (
        ("not_sealed", lambda: write(EVENTS, b"\n".join(lines[:-1]))),
        ("not_sealed", lambda: write(EVENTS, b"")),
        ("sequence_gap", lambda: write(EVENTS, b"\n".join(lines[1:]))),
        ("malformed", lambda: write(EVENTS, b"\r\n".join(lines))),
        ("decision_mismatch", lambda: write(EVENTS, b"\n".join(resign(lie, key)))),
        ("artifact_altered", lambda: write(artifact, b"x")),
        ("artifact_missing", artifact.unlink),
        ("artifact_missing", omit),
        ("artifact_missing", lambda: (artifact.unlink(), artifact.symlink_to(MIXED))),
        ("manifest_mismatch", lambda: write(artifact.with_name(digest(b"x")[7:]), b"x")),
        ("wrong_workflow", lambda: write("bundle/workflow.json", b"{}")),
        ("context_missing", lambda: write("bundle/context.jsonl", lines[0][:-1])),
    ):
        damage()
        answer = remote("publish", "bundle")
        assert (answer.error["code"], answer.exit, traces(team)) == (code, 2 if "context" in code else 5, before)
        shutil.rmtree("bundle")
        shutil.copytree("good", "bundle")
    assert remote("publish", "bundle").exit == 0


def test_a_bundle_of_another_team_or_a_retired_key_is_refused(team, remote, made_elsewhere):
    made_elsewhere(team_name="other")
    enrol(remote)
    assert "EVALLEDGER_TEAM" in remote("publish", "bundle").error["message"]
    shutil.rmtree("bundle")
    made_elsewhere()
    remote("host", "retire", "laptop/keys/host.pub.pem")
    assert (remote("publish", "bundle").exit, remote("runs").data["runs"]) == (4, [])


@pytest.mark.slow
def test_a_bundle_longer_than_any_batch_is_admitted_whole_or_not_at_all(team, remote, made_elsewhere, monkeypatch):
    monkeypatch.setattr(recorder, "_CHUNK_BYTES", 1_000)
    made_elsewhere(promptfoo_lines(1_050), "--expect-cases", 1_050)
    enrol(remote)
    whole, before = EVENTS.read_bytes(), traces(team)
    write(EVENTS, whole[:-20])
    assert ("line 1057" in remote("publish", "bundle").error["message"], traces(team)) == (True, before)
    write(EVENTS, whole)
    assert (remote("publish", "bundle").exit, remote("show").data["counts"]["passed"]) == (0, 1_050)


def test_an_export_proves_its_place_in_the_log_and_any_change_to_its_proofs_is_found(either, home):
    either("import", MIXED)
    assert either("export", "--out", "bundle").exit == either("trust", "export").exit == 0
    size = either("audit").data["logSize"]
    assert (evalledger.verify("bundle", trust="trust.json").log_size, evalledger.verify("bundle").not_checked) == (
        size,
        [],
    )
    assert "takes --trust" in evalledger.verify("bundle", keys=[home.public_host_key]).not_checked[0]
    (proof,), checkpoint = Path("bundle/proofs").iterdir(), Path("bundle/checkpoint")
    for files, old, new in (
        ([proof], f"index {size - 1}", "index 1"),
        ([checkpoint], f"\n{size}\n", f"\n{size + 1}\n"),
        ([proof, checkpoint], "=\n\n\u2014", "=\nmore\n\n\u2014"),
        ([proof, checkpoint], "evalledger/", "elsewhere/"),
        ([proof], "\n", "\r\n"),
    ):
        originals = {file: file.read_bytes() for file in files}
        for file, text in originals.items():
            write(file, text.decode().replace(old, new))
        assert either("verify", "bundle", "--trust", "trust.json").exit == 5, (old, new)
        for file, text in originals.items():
            write(file, text)
    proof.unlink()
    assert either("verify", "bundle").exit == 5


@pytest.mark.slow
def test_erasing_destroys_a_runs_content_for_good_and_spares_its_verdict_and_other_runs(either, monkeypatch):
    other = either("import", MIXED, "--expect-cases", 11).data["runId"]
    before = either("import", MIXED, "--out", "bundle").data
    assert either("erase", "latest").exit == 2
    for typed, exit_code in (("\n", 2), ("Y\n", 0)):
        monkeypatch.setattr("sys.stdin", type("Terminal", (io.StringIO,), {"isatty": lambda _: True})(typed))
        assert either("erase", "latest").exit == exit_code
    assert either("publish", "bundle").data["repeated"] is either("erase", "latest", "--yes").data["repeated"] is True
    again = either("import", MIXED).data
    assert (again["runId"], again["erased"], again["gate"]) == (before["runId"], True, before["gate"])
    assert [row["label"] for row in either("show").data["rows"]] == [None] * 3
    assert either("show", other).data["rows"][0]["label"] == "T07"

    either("export", "--out", "after")
    assert set(json.loads(Path("after/manifest.json").read_bytes())["artifacts"].values()) == {"erased"}
    assert list(Path("after/artifacts/sha256").iterdir()) == []
    assert Path("after/answers.jsonl").read_bytes() == b""
    assert (either("verify", "after").data["erased"], either("audit").data["decisions"]) == (True, 2)


def test_erasing_leaves_no_key_ciphertext_or_file_not_even_of_what_a_client_uploaded(team):
    run = team.admin.submit_results([MIXED, write("large.json", MIXED.read_bytes() + b" " * 100_000)]).run_id
    readable = "num_nonnulls(wrapped_key, ciphertext, file) > 0"
    kept = f"SELECT digest, file FROM evalledger.content WHERE owner = %s AND {readable}"
    stored = dict(team.server.sql(kept, [f"run/{run}"]))
    (file,) = (team.server.home / "content" / name for name in stored.values() if name)
    assert (len(stored), file.exists()) == (3, True)
    team.admin.runs.cancel(run)
    team.admin.runs.erase(run)
    assert (team.server.sql(kept, [f"run/{run}"]), file.exists()) == ([], False)
    assert {problem(team.http("GET", f"/api/v1/runs/{run}/artifacts/{name}")) for name in stored} == {
        (410, "content_erased")
    }


def test_an_upload_that_was_under_way_does_not_outlive_an_erasure(ledger, sql, monkeypatch):
    stream, store = Stream().measured().upload(ledger), UploadedArchive.store
    ledger.append(stream.lines)

    def overtaken(*arguments):
        ledger.abandon_unattended(HOST.key_id)
        ledger.api.runs.erase(stream.run)
        store(*arguments)

    monkeypatch.setattr(UploadedArchive, "store", overtaken)
    late = io.BytesIO(b"".join(write_archive([ArchiveMember.of(archive_name("files", digest(b"late")), b"late")])))
    HostSession(ledger.local.ledger, "default", HOST.key_id).put_archive(stream.run, late)
    assert sql("SELECT count(*), count(wrapped_key) FROM evalledger.content WHERE owner LIKE 'run/%'").fetchone() == (
        3,
        0,
    )
