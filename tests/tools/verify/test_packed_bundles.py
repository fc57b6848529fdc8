"""A bundle has few files whatever its rows, and holds a long text once though its native result repeats it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from evalledger._verify.folder import BundleFolder
from evalledger_kernel.bundle_files import Extent, bytes_instruction, copy_instruction
from evalledger_kernel.canonical import digest
from tests.support.paths import MIXED, REPOSITORY, write
from tests.support.records import answers, write_answers
from tests.support.suites import edited, long_answers, shell

OUTPUT_BYTES = 200_000


def files_of(bundle):
    return {str(path.relative_to(bundle)): path.stat().st_size for path in Path(bundle).rglob("*") if path.is_file()}


def mark(name, presence):
    manifest = json.loads(Path("bundle/manifest.json").read_bytes())
    manifest["artifacts"][name] = presence
    write("bundle/manifest.json", json.dumps(manifest))


@pytest.fixture
def native(embedded):
    path, _ = long_answers(OUTPUT_BYTES)
    embedded("import", path, "--bundle-only", "--out", "bundle")
    return path


@pytest.fixture
def parts(native):
    return Path("bundle/artifacts/parts", digest(native.read_bytes())[7:])


@pytest.mark.slow
def test_long_answers_are_stored_once_through_publishing_and_exporting(cli):
    native, outputs = long_answers(OUTPUT_BYTES)
    cli("import", native, "--bundle-only", "--out", "bundle")
    run = cli("publish", "bundle").data["runId"]
    cli("export", run, "--out", "exported")
    cli("export", run, "--out", "exported.zip")
    for bundle in ("bundle", "exported"):
        assert json.loads(Path(bundle, "manifest.json").read_bytes())["format"] == 2
        assert sum(files_of(bundle).values()) < 1.1 * len(outputs) * OUTPUT_BYTES
        assert sorted(json.loads(answer)["output"] for answer in answers(bundle)) == sorted(outputs)
    for bundle in ("bundle", "exported", "exported.zip"):
        assert "10 rows against the native result, read again" in cli("verify", bundle).data["checked"]


def test_the_documented_script_gives_the_native_file(native, parts):
    page = (REPOSITORY / "docs/reference/bundles.md").read_text()
    script = page.partition("```python\n")[2].partition("```")[0]
    assert subprocess.check_output([sys.executable, "-c", script, "bundle", parts.name]) == native.read_bytes()


def test_any_damage_to_the_parts_is_found(embedded, parts):
    original = parts.read_bytes()
    copy = next(line for line in original.splitlines() if b"copy sha256:" in line)
    escape = next(line for line in original.splitlines() if b"escape sha256:" in line)
    for damaged in (
        original[:-1],
        original + b"bytes 1\n ",
        original + b"more",
        original.replace(b'"success": false', b'"success":  true'),
        original.replace(copy, copy + b"0"),
        original.replace(copy, copy[:-1]),
        original.replace(escape, escape + b"0"),
        b"",
    ):
        assert damaged != original
        parts.write_bytes(damaged)
        assert embedded("verify", "bundle").error["code"] == "artifact_altered"


@pytest.mark.slow
def test_parts_that_copy_the_answers_too_often_are_refused_before_they_are_joined(cli, parts):
    answer = answers()[0]
    copy = copy_instruction(digest(answer), Extent(0, len(answer)))
    original = parts.read_bytes()
    parts.write_bytes(copy * 10_000)
    assert "copy more than 16 times" in cli("verify", "bundle").error["message"]

    parts.write_bytes(original)
    for copies in (90, 91):  # Each is within the limit, and has the digest in its name.
        name = digest(answer * copies)
        write(parts.with_name(name[7:]), copy * copies)
        mark(name, "present")
    assert "copy more than 16 times" in cli("publish", "bundle").error["message"]


def test_a_native_file_that_repeats_an_answer_more_often_than_parts_may_still_verifies(embedded):
    text = "a long answer " * 1_000

    def repeat(document):
        document["results"]["results"][0]["response"]["output"] = text
        document["copies"] = [text] * 100

    embedded("import", edited(MIXED, repeat), "--bundle-only", "--out", "bundle")
    (parts,) = Path("bundle/artifacts/parts").iterdir()
    assert 0 < parts.read_bytes().count(text.encode()) < 100
    assert "10 rows against the native result, read again" in embedded("verify", "bundle").data["checked"]


def test_a_bundle_without_its_empty_folder_is_still_checked_as_one_and_left_out_of_a_suite(embedded, native):
    suite = shell("true")
    before = embedded("validate", suite).data
    embedded("import", native, "--bundle-only", "--out", "run.zip")
    shutil.unpack_archive("run.zip", suite / "main")
    assert not (suite / "main/artifacts/sha256").exists()
    assert embedded("validate", suite).data == before
    assert embedded("check", suite / "main", "--gate", "other").data["refusal"] == "no_decision"


def test_parts_cannot_stand_unread_beside_the_whole_file(embedded, native, parts):
    shutil.copy(native, Path("bundle/artifacts/sha256", parts.name))
    assert "is a second copy" in embedded("verify", "bundle").error["message"]
    parts.unlink()
    assert embedded("verify", "bundle").exit == 0


def test_a_long_answer_is_left_out_with_the_native_file_that_holds_it(embedded, native, parts):
    first, *others = answers()
    write_answers(others)
    mark(digest(first), "omitted")
    assert "leave this file out too" in embedded("verify", "bundle").error["message"]
    parts.unlink()
    mark(digest(native.read_bytes()), "omitted")
    assert embedded("verify", "bundle").exit == 0
    left = b"".join(Path("bundle", name).read_bytes() for name in files_of("bundle"))
    assert [json.loads(answer)["output"][:40].encode() in left for answer in (first, *others)] == [False] + [True] * 9


def test_the_number_of_files_does_not_depend_on_the_rows(embedded):
    rows = ({"id": f"case {number}", "output": "yes", "passed": True} for number in range(300))
    table = write("rows.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    embedded("import", table, "--bundle-only", "--out", "bundle")
    assert (len(answers()), len(files_of("bundle"))) == (300, 5)


def test_a_credential_that_only_the_joined_parts_show_is_not_published(cli, monkeypatch):
    secret = b"sk-ant-api03-" + b"aB3dE6gH9jK2" * 8
    native = write("native.json", MIXED.read_bytes().replace(b'"evalId"', b'"note": "%b", "evalId"' % secret, 1))
    with monkeypatch.context() as careless:
        careless.setattr("evalledger_host.recording.credential_search.find_credentials", lambda data: [])
        assert cli("import", native, "--bundle-only", "--out", "bundle").exit == 1
    whole = Path("bundle/artifacts/sha256", digest(native.read_bytes())[7:])
    cut = native.read_bytes().index(secret) + 2
    halves = native.read_bytes()[:cut], native.read_bytes()[cut:]
    write(Path("bundle/artifacts/parts", whole.name), b"".join(map(bytes_instruction, halves)))
    whole.unlink()
    assert cli("verify", "bundle").exit == 0
    assert cli("publish", "bundle").error["code"] == "credential_found"
    monkeypatch.setattr("evalledger._client.archives.BundleFolder", _TrustingFolder)
    assert cli("publish", "bundle").error["code"] == "credential_found"


class _TrustingFolder(BundleFolder):
    """Stands for a client that makes no search of its own."""

    def refuse_credentials_in_parts(self):
        pass
