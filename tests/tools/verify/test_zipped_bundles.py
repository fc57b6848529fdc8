"""A bundle as one file: how it is written, the shapes in which it is read, and what is refused."""

import shutil
import stat
import zipfile
from pathlib import Path

import pytest

import evalledger
from evalledger._local.verification import open_with_trust
from evalledger_host.recording.bundle import bundle_draft
from evalledger_kernel.events.lifecycle import run_stream
from evalledger_schemas.errors import BadInputError, VerificationError
from tests.support.paths import write
from tests.support.releases import imported, refusal
from tests.support.suites import shell


@pytest.fixture
def members(embedded):
    """Writes `run.zip`, and returns its files by name."""
    assert imported(embedded, "++", "--bundle-only", "--out", "run.zip").exit == 0
    with zipfile.ZipFile("run.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(files, name="other.zip", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(name, "w", method) as archive:
        for member, data in files:
            archive.writestr(member, data)
    return name


def test_it_is_one_file_that_verifies_whatever_it_is_called(embedded, members):
    assert [path.name for path in Path().iterdir() if "zip" in path.name] == ["run.zip"]
    shutil.copy("run.zip", "download")
    assert embedded("verify", "run.zip").data["gate"]["verdict"] == "pass"
    assert evalledger.verify("download").run.gate.verdict == "pass"


@pytest.mark.parametrize("prefix", ["./", "main/", "work/main/", "main\\"])
def test_a_zip_of_its_folder_verifies(embedded, members, prefix):
    added = [(prefix, b""), (f"{prefix}.DS_Store", b"x"), ("__MACOSX/main/._events.jsonl", b"x")]
    other = zipped([*added, *((prefix + name, data) for name, data in members.items())])
    assert embedded("verify", other).exit == 0


def test_a_zip_that_holds_only_the_bundle_verifies(embedded, members):
    inner = ("run.zip", Path("run.zip").read_bytes())
    assert embedded("verify", zipped([inner])).exit == 0
    crowded = embedded("verify", zipped([inner, ("gate.md", b"PASS")]))
    assert refusal(crowded) == (2, "not_a_bundle")
    assert "unpack it first" in crowded.error["message"]
    twice_wrapped = zipped([("other.zip", Path(zipped([inner])).read_bytes())], "outer.zip")
    assert refusal(embedded("verify", twice_wrapped)) == (2, "not_a_bundle")


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("name", "exit_code", "words"),
    [
        ("events.jsonl", 5, "two members"),
        ("./workflow.json", 5, "two members"),
        ("notes.txt", 5, "no part of a bundle"),
        ("artifacts/sha256/" + "0" * 64, 5, "no event names"),
        ("../outside", 5, "leads out"),
        ("/outside", 5, "leads out"),
        ("second/events.jsonl", 2, "2 files named"),
    ],
)
def test_an_added_member_is_refused(embedded, members, name, exit_code, words):
    answer = embedded("verify", zipped([*members.items(), (name, b"x")]))
    assert answer.exit == exit_code
    assert words in answer.error["message"]


def test_a_link_and_an_unbounded_compression_are_refused(embedded, members):
    link = zipfile.ZipInfo("checkpoint")
    link.external_attr = stat.S_IFLNK << 16
    assert "is a link" in embedded("verify", zipped([*members.items(), (link, b"elsewhere")])).error["message"]
    assert "Deflate" in embedded("verify", zipped(members.items(), method=zipfile.ZIP_BZIP2)).error["message"]


def test_a_file_that_is_cut_off_or_damaged_says_so(embedded, members):
    whole = Path("run.zip").read_bytes()
    for data in (whole[:-30], whole[: len(whole) // 2], whole[:60] + b"\0" * 20 + whole[80:], whole[:60] + whole[80:]):
        Path("bad.zip").write_bytes(data)
        answer = embedded("verify", "bad.zip")
        assert refusal(answer) == (5, "malformed")
        assert "cut off or damaged" in answer.error["message"]


@pytest.mark.parametrize(("text", "words"), [("", "empty"), ('{"message": "Not Found"}', "not a ZIP file")])
def test_a_failed_download_is_not_a_bundle(embedded, text, words):
    answer = embedded("verify", write("main.zip", text))
    assert refusal(answer) == (2, "not_a_bundle")
    assert words in answer.error["message"]


@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "MAX_MEMBERS"])
def test_nothing_is_unpacked_past_a_limit(embedded, members, monkeypatch, limit):
    monkeypatch.setattr(f"evalledger._verify.unpacking.{limit}", 3)
    assert refusal(embedded("verify", "run.zip")) == (2, "too_large")


def test_an_existing_file_is_never_replaced(embedded):
    write("run.zip", "mine")
    assert refusal(imported(embedded, "+", "--bundle-only", "--out", "run.zip")) == (2, "already_exists")

    def write_while_the_name_is_taken():
        with bundle_draft(Path("late.zip")) as draft:
            write(draft / "events.jsonl", "")
            write("late.zip", "mine")

    with pytest.raises(BadInputError, match="exists"):
        write_while_the_name_is_taken()
    assert [path.read_text() for path in Path().glob("*.zip")] == ["mine", "mine"]


def test_two_commands_cannot_write_one_file_and_a_draft_is_not_left():
    with bundle_draft(Path("run.zip")), pytest.raises(BadInputError, match="another command"):
        bundle_draft(Path("run.zip")).__enter__()
    assert list(Path().iterdir()) == []


def test_a_ledger_writes_and_takes_one_file(either):
    run = imported(either, "+-", "--out", "made.zip").data["runId"]
    assert either("export", run, "--out", "exported.ZIP").exit == 0
    assert zipfile.is_zipfile("exported.ZIP")
    assert either("verify", "exported.ZIP").data["logSize"]
    assert either("publish", "made.zip").data["repeated"]
    assert refusal(either("export", "--log", "--out", "log.zip")) == (2, "usage")


def test_a_bundle_in_the_suites_folder_is_not_packed(embedded, members):
    suite = shell("true")
    before = embedded("validate", suite).data
    shutil.copy("run.zip", suite / "main.zip")
    assert embedded("validate", suite).data == before


def test_an_open_bundle_gives_what_was_verified_after_its_files_change(embedded):
    run = imported(embedded, "+", "--bundle-only", "--out", "folder").data["runId"]
    lines = Path("folder/events.jsonl").read_bytes().splitlines()
    artifact = next(Path("folder/artifacts/sha256").iterdir())
    with open_with_trust(Path("folder"), [], None) as bundle:
        assert bundle.artifact(f"sha256:{artifact.name}") == artifact.read_bytes()
        write("folder/events.jsonl", "")
        artifact.write_text("changed")
        assert [event.line for event in bundle.events(run_stream(run))] == lines
        with pytest.raises(VerificationError, match="digest"):
            bundle.artifact(f"sha256:{artifact.name}")
