import json
import shutil
import sqlite3
from base64 import b64decode
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey

from evalledger_host.keyfiles import load_or_create_signer, public_pem
from evalledger_host.results.formats import READER_VERSIONS
from evalledger_kernel.canonical import digest
from evalledger_kernel.events.lifecycle import case_digests
from evalledger_schemas.events import MeasurementsProjected, WorkflowCompleted
from tests.support.paths import ALL_PASS_LINES, CANCELLED, MIXED, write
from tests.support.records import answers, write_answers
from tests.support.streams import (
    HOST,
    OTHER_HOST,
    Stream,
    accepted,
    altered,
    ended,
    payload_of,
    resign,
    rows,
    started,
)
from tests.support.streams import artifact as committed

EVENTS, MANIFEST = Path("bundle/events.jsonl"), Path("bundle/manifest.json")
ENDED, ACCEPTED, MEASURED, DECIDED = 3, 4, 5, 6


@pytest.fixture
def record(embedded):
    def made(*arguments):
        embedded("import", *arguments, "--bundle-only", "--out", "bundle")
        return EVENTS.read_bytes().splitlines()

    return made


@pytest.fixture
def lines(record):
    return record(MIXED)


@pytest.fixture
def key(lines, home):
    return load_or_create_signer(home.host_key)


@pytest.fixture
def rejection(embedded):
    def of(new_lines=None, *options):
        if new_lines is not None:
            write(EVENTS, b"".join(line + b"\n" for line in new_lines))
        answer = embedded("verify", "bundle", *options)
        assert answer.exit == 5, answer.out
        return f"{answer.error['code']}: {answer.error['message']}"

    return of


def artifact(name):
    return Path("bundle/artifacts/sha256", name.removeprefix("sha256:"))


def mark(name, presence):
    manifest = json.loads(MANIFEST.read_bytes())
    manifest["artifacts"][name] = presence
    write(MANIFEST, json.dumps(manifest))


def claim_a_pass(payloads):
    payloads[DECIDED]["data"] |= {"verdict": "pass", "reasons": []}
    return payloads


def test_a_true_record_of_a_failed_gate_verifies_with_no_database(embedded, lines, home):
    answer = embedded("verify", "bundle")
    assert (answer.exit, answer.data["gate"]["verdict"], answer.data["events"]) == (0, "fail", len(lines))
    assert "10 rows against the native result, read again" in answer.data["checked"]
    assert (answer.data["logSize"], len(answer.data["notChecked"])) == (None, 1)
    assert not home.postgres.exists()


def test_a_stock_dsse_library_verifies_every_event(cli, home):
    cli("import", MIXED, "--out", "bundle")
    streams = {"host": EVENTS.read_bytes().splitlines(), "control": json.loads(home.trust_file.read_bytes())["keys"]}
    for name, lines in streams.items():
        signer = load_or_create_signer(home.keys / f"{name}.pem")
        stock = SSlibKey(signer.key_id, "ed25519", "ed25519", {"public": b64decode(signer.public_key).hex()})
        verified = [list(Envelope.from_dict(json.loads(line)).verify([stock], 1)) for line in lines]
        assert verified == [[signer.key_id]] * len(lines) != []


def test_changing_any_event_is_found_at_its_line(lines, rejection):
    for at, line in enumerate(lines):
        forged = altered(line, OTHER_HOST, time="2027-01-01T00:00:00Z")
        changed = forged[: forged.index(b'"payloadType"')] + line[line.index(b'"payloadType"') :]
        found = rejection([*lines[:at], changed, *lines[at + 1 :]])
        assert found.startswith(f"bad_signature: events.jsonl, line {at + 1}:")


def test_dropping_swapping_or_repeating_any_event_is_found_at_its_line(lines, rejection):
    for at in range(len(lines) - 1):
        assert f"line {at + 1}:" in rejection([*lines[:at], *lines[at + 1 :]])
        assert f"line {at + 1}:" in rejection([*lines[:at], lines[at + 1], lines[at], *lines[at + 2 :]])
        assert f"line {at + 2}:" in rejection([*lines[: at + 1], *lines[at:]])


def test_a_stream_cut_anywhere_is_not_sealed(lines, rejection):
    for length in range(len(lines)):
        assert rejection(lines[:length]).startswith("not_sealed")


def test_appending_anything_is_found_even_with_the_real_key(embedded, lines, key, rejection):
    embedded("import", ALL_PASS_LINES, "--bundle-only", "--out", "other")
    of_another_run = Path("other/events.jsonl").read_bytes().splitlines()[0]
    well_chained = resign(list(map(payload_of, [*lines, lines[DECIDED]])), key)[-1]
    for extra in (*lines, of_another_run, well_chained, b"", b"x" * 100_000):
        assert f"line {len(lines) + 1}:" in rejection([*lines, extra])
    write("bundle/context.jsonl", of_another_run)
    assert "context.jsonl" in rejection(lines)


def test_changed_line_endings_are_named(lines, rejection):
    assert "CRLF" in rejection([line + b"\r" for line in lines])


def test_changing_or_removing_any_artifact_is_found_by_name(lines, rejection):
    artifacts = list(Path("bundle/artifacts/sha256").iterdir())
    assert len(artifacts) == 1
    for path in artifacts:
        original = path.read_bytes()
        path.write_bytes(original[:-1] + b"!")
        assert f"{path.name} does not have the digest" in rejection()
        path.unlink()
        assert f"{path.name} is missing" in rejection()
        path.write_bytes(original)


def test_changing_removing_or_repeating_any_answer_is_found(lines, rejection):
    saved = answers()
    assert len(saved) == 10
    for at, answer in enumerate(saved):
        write_answers([*saved[:at], answer[:-1] + b"!", *saved[at + 1 :]])
        assert rejection().startswith(f"artifact_altered: answers.jsonl, line {at + 1},")
        write_answers([*saved[:at], *saved[at + 1 :]])
        assert f"{artifact(digest(answer)).name} is missing, and no line of answers.jsonl" in rejection()
    write_answers([*saved, saved[0]])
    assert "line 11, repeats an earlier line" in rejection()
    write_answers([answer + b"\r" for answer in saved])
    assert "CRLF" in rejection()


def test_one_answer_can_be_left_out_and_must_then_be_gone(embedded, lines, rejection):
    first, *others = answers()
    mark(digest(first), "omitted")
    assert "line 1, is there, but is marked omitted" in rejection()
    write_answers(reversed(others))
    assert "1 stored files that the manifest marks omitted or erased" in embedded("verify", "bundle").data["notChecked"]


def test_no_unread_file_can_hide_under_an_answers_digest(lines, rejection):
    write(artifact(digest(answers()[0])), b"another story")
    assert "is a second copy" in rejection()


def test_an_artifact_that_no_event_names_is_found(lines, rejection):
    write(artifact(digest(b"extra")), b"extra")
    assert "no event names" in rejection()
    mark(digest(b"extra"), "present")
    assert "which no event names" in rejection()


def test_a_weakened_policy_or_a_relabelled_manifest_is_found(lines, rejection):
    workflow, manifest = Path("bundle/workflow.json").read_text(), json.loads(MANIFEST.read_bytes())
    write("bundle/workflow.json", workflow.replace('"min":"1"', '"min":"0"'))
    assert "workflow.json is not the version" in rejection()
    write("bundle/workflow.json", workflow)
    write(MANIFEST, json.dumps(manifest | {"run": "0" * 32}))
    assert rejection().startswith("manifest_mismatch")
    write(MANIFEST, "{")
    assert "manifest.json is not JSON" in rejection()


def test_resigning_alone_breaks_nothing(embedded, lines, key):
    """So the lies below are caught for what they say."""
    write(EVENTS, b"\n".join(resign([payload_of(line) | {"time": "2027-01-01T00:00:00Z"} for line in lines], key)))
    assert embedded("verify", "bundle").exit == 0


def test_a_false_verdict_signed_with_the_real_key_is_found(lines, key, rejection):
    found = rejection(resign(claim_a_pass(list(map(payload_of, lines))), key))
    assert found == "decision_mismatch: events.jsonl, line 7: gate.decided says pass, but the recorded facts give fail"


def test_false_rows_under_a_consistent_verdict_are_found_against_the_native_file(lines, key, rejection):
    payloads = claim_a_pass(list(map(payload_of, lines)))
    for row in payloads[MEASURED]["data"]["rows"]:
        row["outcome"] = "passed"
    assert rejection(resign(payloads, key)).startswith("measurement_mismatch: events.jsonl, line 6: row ")


def test_dropped_rows_under_a_shrunk_plan_are_found(lines, key, rejection):
    payloads = claim_a_pass(list(map(payload_of, lines)))
    payloads[MEASURED]["data"]["rows"] = [
        row for row in payloads[MEASURED]["data"]["rows"] if row["outcome"] == "passed"
    ]
    payloads[ACCEPTED]["data"] |= {"rows": 7, "planned": 7}
    assert "line 5: the native result has 10 rows" in rejection(resign(payloads, key))


def test_swapped_answers_are_found(lines, key, rejection):
    payloads = list(map(payload_of, lines))
    first, second = payloads[MEASURED]["data"]["rows"][:2]
    first["answer"], second["answer"] = second["answer"], first["answer"]
    assert "is not the answer in row" in rejection(resign(payloads, key))


def test_a_cancelled_run_signed_as_succeeded_is_found(record, home, rejection):
    payloads = list(map(payload_of, record(CANCELLED)))
    payloads[ENDED]["data"] |= {"status": "succeeded", "cause": None}
    assert "its native result says cancelled" in rejection(resign(payloads, load_or_create_signer(home.host_key)))


def test_what_is_omitted_is_reported_as_not_checked_and_the_verdict_still_is(embedded, lines, key, rejection):
    native = digest(MIXED.read_bytes())
    mark(native, "omitted")
    assert "is marked omitted" in rejection()
    artifact(native).unlink()
    assert "the native result is not in the bundle" in embedded("verify", "bundle").data["notChecked"][-1]
    assert rejection(resign(claim_a_pass(list(map(payload_of, lines))), key)).startswith("decision_mismatch")


def test_a_later_version_of_the_reader_is_reported_as_not_checked(embedded, lines, monkeypatch):
    recorded = READER_VERSIONS["promptfoo"]
    monkeypatch.setitem(READER_VERSIONS, "promptfoo", recorded - 1)
    assert f"version {recorded} of the reader" in embedded("verify", "bundle").data["notChecked"][-1]


def test_a_record_from_a_later_version_is_not_called_a_forgery(embedded, lines, key):
    for at, change in (
        (DECIDED, lambda payload: payload["data"].update(method=99)),
        (1, lambda payload: payload.update(version=2)),
    ):
        payloads = list(map(payload_of, lines))
        change(payloads[at])
        write(EVENTS, b"\n".join(resign(payloads, key)))
        answer = embedded("verify", "bundle")
        assert (answer.exit, answer.error["code"]) == (2, "unsupported_protocol")


def test_a_workflow_version_from_a_later_release_is_not_called_a_forgery(embedded, lines, key):
    later = Path("bundle/workflow.json").read_bytes().replace(b'"passRate"', b'"regressions"')
    write("bundle/workflow.json", later)
    write(EVENTS, b"\n".join(resign([payload_of(line) | {"workflow": digest(later)} for line in lines], key)))
    answer = embedded("verify", "bundle")
    assert (answer.exit, answer.error["code"]) == (2, "unsupported_protocol")


def test_an_import_key_must_be_that_of_the_runs_own_files(lines, key, rejection):
    payloads = list(map(payload_of, lines))
    payloads[0]["data"]["importKey"] = digest(b"other files")
    assert "import key" in rejection(resign(payloads, key))


def test_a_run_that_changed_hands_verifies_only_with_its_assignment(cli, ledger, home, rejection):
    ledger.enrol(OTHER_HOST.public_key, "developer")
    stream = Stream().upload(ledger)
    ledger.append(stream.add(stream.workflow.opening("suite", None, None), started()).lines)
    ledger.assign(stream.run, OTHER_HOST.key_id)
    stream.author = replace(stream.author, signer=OTHER_HOST)
    stream.add(ended(status="runner_error"))
    ledger.append(stream.add(stream.replay.decision(), WorkflowCompleted()).lines)
    cli("export", stream.run, "--out", "bundle")
    assert cli("verify", "bundle", "--trust", home.trust_file).data["host"] == OTHER_HOST.key_id
    Path("bundle/context.jsonl").unlink()
    assert rejection(None, "--trust", home.trust_file).startswith("wrong_host: events.jsonl, line 3")


def test_a_run_that_changed_hands_among_its_measurements_is_held_to_each_hosts_last(cli, ledger, home):
    ledger.enrol(OTHER_HOST.public_key, "developer")
    stream, (first, second) = Stream().upload(ledger), sorted(rows("P", "P"), key=case_digests)
    stream.add(stream.workflow.opening("suite", None, None), started(), committed(), ended())
    stream.add(accepted(2, 2).model_copy(update={"reader_version": 999}), MeasurementsProjected(rows=[first]))
    index = ledger.append(stream.lines)[-1].position - 1
    ledger.assign(stream.run, OTHER_HOST.key_id)
    ledger.append(stream.handed_to(OTHER_HOST).add(MeasurementsProjected(rows=[second])).decided().lines)
    cli("export", stream.run, "--out", "bundle")
    assert cli("verify", "bundle").exit == 0
    cli("host", "revoke", HOST.key_id, "--from", index)
    assert cli("verify", "bundle").error["code"] == "tainted"


def test_a_bundle_verifies_where_sqlite_has_no_returning(embedded, lines, monkeypatch):
    class Older(sqlite3.Connection):
        def execute(self, query, *values):
            if "RETURNING" in query:
                raise sqlite3.OperationalError('near "RETURNING": syntax error')
            return super().execute(query, *values)

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Older))
    assert embedded("verify", "bundle").exit == 0


def test_a_log_that_another_control_key_opened_does_not_become_this_homes_trust_file(cli, home):
    cli("runs")
    home.trust_file.unlink()
    (home.keys / "control.pem").unlink()
    assert (cli("runs").exit, home.trust_file.exists()) == (0, False)


def test_trust_comes_only_from_outside_the_bundle(cli, home, rejection, monkeypatch, tmp_path):
    cli("import", MIXED, "--out", "bundle")
    shutil.copy(home.public_host_key, "bundle")
    stranger = write("stranger.pem", public_pem(OTHER_HOST.public_key))
    assert rejection(None, "--key", stranger).startswith("unknown_key")

    monkeypatch.setenv("EVALLEDGER_HOME", str(tmp_path / "auditor"))
    assert "--key" in rejection()
    for options in (
        ["--key", stranger, "--key", home.public_host_key],
        ["--key", home.host_key],
        ["--trust", home.trust_file],
    ):
        assert cli("verify", "bundle", *options).exit == 0
    assert not (tmp_path / "auditor").exists()

    forged = resign(list(map(payload_of, EVENTS.read_bytes().splitlines())), OTHER_HOST)
    assert rejection(forged, "--trust", home.trust_file).startswith("unknown_key")


def test_a_trust_file_is_itself_verified_and_binds_team_and_scope(cli, home, rejection):
    cli("import", MIXED, "--out", "bundle")
    key, lines, trust = (
        load_or_create_signer(home.host_key),
        EVENTS.read_bytes().splitlines(),
        json.loads(home.trust_file.read_bytes()),
    )
    elsewhere = resign([payload_of(line) | {"team": "other"} for line in lines], key)
    assert rejection(elsewhere, "--trust", home.trust_file).startswith("wrong_team")

    payloads = list(map(payload_of, lines))
    payloads[1]["data"]["hostScope"] = "managed"
    assert rejection(resign(payloads, key), "--trust", home.trust_file).startswith("wrong_host")
    assert "claim to be a managed host" in cli("verify", "bundle", "--key", home.host_key).data["notChecked"][-1]

    trust["keys"][1] = altered(trust["keys"][1], OTHER_HOST).decode()
    assert "`keys`, line 2" in rejection(lines, "--trust", write("trust.json", json.dumps(trust)))


def test_a_wrong_path_or_key_file_is_bad_input(embedded, lines):
    for arguments in (
        ["absent"],
        ["."],
        ["bundle", "--key", MIXED],
        ["bundle", "--trust", MIXED],
        ["bundle", "--key", "absent"],
    ):
        assert embedded("verify", *arguments).exit == 2
