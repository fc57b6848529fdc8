"""`publish` refuses every bundle that `verify` refuses, and then stores nothing."""

import io
import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

import evalledger
from evalledger_host.keyfiles import load_or_create_signer
from evalledger_host.results.formats import READER_VERSIONS
from evalledger_ingestion.control import work
from evalledger_kernel.archive import ArchiveMember, write_archive
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import definition_owner, run_owner
from evalledger_kernel.events.work import DECISIONS
from evalledger_kernel.workflow import PinnedWorkflow
from tests.support.paths import CANCELLED, MIXED, write
from tests.support.records import answers, write_answers
from tests.support.releases import imported, policy
from tests.support.server import problem
from tests.support.streams import altered, payload_of, resign
from tests.support.suites import edited

BUNDLE = Path("bundle")
EVENTS, CONTEXT, MANIFEST, WORKFLOW = (
    BUNDLE / name for name in ("events.jsonl", "context.jsonl", "manifest.json", "workflow.json")
)
OPENED, STARTED, COMMITTED, ENDED, ACCEPTED, MEASURED, DECIDED = range(7)
STORED = """
    SELECT (SELECT count(*) FROM evalledger.positions WHERE team = %(team)s),
           (SELECT count(*) FROM evalledger.content WHERE team = %(team)s)
"""
LOOSE, STRICT = {"passRate": {"min": 0.5}}, {"passRate": {"min": 1}}


def lines_of(file):
    return file.read_bytes().splitlines()


def write_lines(file, lines):
    write(file, b"".join(line + b"\n" for line in lines))


def artifact(name):
    return BUNDLE / "artifacts/sha256" / name.removeprefix("sha256:")


def edit_manifest(change):
    manifest = json.loads(MANIFEST.read_bytes())
    change(manifest)
    write(MANIFEST, json.dumps(manifest))


def archive():
    files = (path for path in BUNDLE.rglob("*") if path.is_file())
    return b"".join(write_archive(ArchiveMember.of(str(path.relative_to(BUNDLE)), path.read_bytes()) for path in files))


@contextmanager
def restored_afterwards():
    shutil.copytree(BUNDLE, "original")
    yield
    shutil.rmtree(BUNDLE)
    Path("original").rename(BUNDLE)


@pytest.fixture
def forge(home):
    """Changes the bundle's payloads, and signs them again with the real key."""

    def with_change(change):
        payloads = list(map(payload_of, lines_of(EVENTS)))
        change(payloads)
        write_lines(EVENTS, resign(payloads, load_or_create_signer(home.host_key)))

    return with_change


def claim_a_pass(payloads):
    payloads[DECIDED]["data"] |= {"verdict": "pass", "reasons": []}


def pass_every_row(payloads):
    claim_a_pass(payloads)
    for row in payloads[MEASURED]["data"]["rows"]:
        row["outcome"] = "passed"


def drop_bad_rows(payloads):
    claim_a_pass(payloads)
    measured = payloads[MEASURED]["data"]
    measured["rows"] = [row for row in measured["rows"] if row["outcome"] == "passed"]
    payloads[ACCEPTED]["data"] |= {"rows": 7, "planned": 7}


def swap_answers(payloads):
    first, second = payloads[MEASURED]["data"]["rows"][:2]
    first["answer"], second["answer"] = second["answer"], first["answer"]


def change_a_score(payloads):
    payloads[MEASURED]["data"]["rows"][0]["scores"]["made-up"] = {"value": "1", "passed": True}


def repeat_an_index(payloads):
    first, second = [row for row in payloads[MEASURED]["data"]["rows"] if row["outcome"] == "passed"][:2]
    second |= {name: first[name] for name in ("index", "scores")}


def read_by(version):
    def change(payloads):
        payloads[ACCEPTED]["data"]["readerVersion"] = version
        workflow = PinnedWorkflow.read(WORKFLOW.read_bytes())
        payloads[OPENED]["data"]["importKey"] = workflow.import_key(version, [payloads[COMMITTED]["data"]["digest"]])

    return change


def damages(forge):
    """Gives one way to fail each check of the verifier, with its code."""
    lines, native = lines_of(EVENTS), digest(MIXED.read_bytes())

    def with_data(at, **changes):
        return lambda: forge(lambda payloads: payloads[at]["data"].update(changes))

    return [
        ("measurement_mismatch", lambda: forge(pass_every_row)),
        ("measurement_mismatch", lambda: forge(drop_bad_rows)),
        ("measurement_mismatch", lambda: forge(swap_answers)),
        ("measurement_mismatch", lambda: forge(change_a_score)),
        ("decision_mismatch", lambda: forge(claim_a_pass)),
        ("unsupported_protocol", with_data(DECIDED, method=99)),
        ("wrong_workflow", with_data(OPENED, importKey=digest(b"other files"))),
        ("wrong_workflow", with_data(OPENED, policy=digest(b"another policy"))),
        ("wrong_workflow", lambda: write(WORKFLOW, WORKFLOW.read_text().replace('"min":"1"', '"min":"0"'))),
        ("wrong_host", with_data(STARTED, hostScope="managed")),
        ("artifact_altered", with_data(COMMITTED, size=1)),
        ("artifact_altered", lambda: write(artifact(native), b"{}")),
        ("artifact_missing", artifact(native).unlink),
        ("artifact_altered", lambda: write_answers([*answers(), b"{}"])),
        ("artifact_missing", lambda: write_answers(answers()[1:])),
        ("bad_signature", lambda: write_lines(EVENTS, [lines[0][:-95] + lines[1][-95:], *lines[1:]])),
        ("sequence_gap", lambda: write_lines(EVENTS, [*lines[:2], *lines[3:]])),
        ("conflict", lambda: write_lines(EVENTS, [*lines, lines[-1]])),
        ("not_sealed", lambda: write_lines(EVENTS, lines[:-1])),
        ("manifest_mismatch", lambda: write(artifact(digest(b"extra")), b"extra")),
        ("manifest_mismatch", lambda: write(artifact("notes.txt"), b"extra")),
        ("manifest_mismatch", lambda: edit_manifest(lambda it: it["artifacts"].update({digest(b"x"): "erased"}))),
        ("manifest_mismatch", lambda: edit_manifest(lambda it: it["artifacts"].update({native: "omitted"}))),
        ("manifest_mismatch", lambda: edit_manifest(lambda it: it.update(team="other"))),
        ("manifest_mismatch", lambda: edit_manifest(lambda it: it.update(run="0" * 32))),
        ("malformed", lambda: write(BUNDLE / "checkpoint", "not a checkpoint")),
        ("wrong_run", lambda: write_lines(CONTEXT, lines[:1])),
    ]


@pytest.mark.slow
def test_the_embedded_ledger_refuses_what_verify_refuses(cli, sql, forge):
    cli("runs")
    cli("import", MIXED, "--bundle-only", "--out", BUNDLE)
    before = sql(STORED, {"team": "default"}).fetchall()
    for code, damage in damages(forge):
        with restored_afterwards():
            damage()
            assert cli("verify", BUNDLE).error["code"] == code
            assert cli("publish", BUNDLE).exit in (2, 5), code
            assert sql(STORED, {"team": "default"}).fetchall() == before
    assert cli("publish", BUNDLE).data["repeated"] is False


@pytest.mark.slow
def test_a_server_refuses_what_verify_refuses_by_http_the_sdk_and_the_command(remote, team, home, forge, monkeypatch):
    remote("host", "enrol", remote("host", "key").data["file"])
    remote("trust", "export")
    with monkeypatch.context() as offline:
        offline.delenv("EVALLEDGER_SERVER")
        offline.setenv("EVALLEDGER_TEAM", team.name)
        remote("import", MIXED, "--bundle-only", "--out", BUNDLE)
    before = team.server.sql(STORED, {"team": team.name})
    for code, damage in damages(forge):
        with restored_afterwards():
            damage()
            assert remote("verify", BUNDLE, "--trust", "trust.json").error["code"] == code
            status, refusal = problem(team.http("POST", "/api/v1/bundles", content=archive()))
            with pytest.raises(evalledger.LedgerError) as raised:
                team.admin.publish(BUNDLE)
            assert (status // 100, remote("publish", BUNDLE).error["code"]) == (4, raised.value.code), code
            # The ledger's own checks come first, and have their own names for some of these faults.
            assert {refusal, raised.value.code} <= {code, "artifact_missing", "wrong_run", "context_missing"}
            assert team.server.sql(STORED, {"team": team.name}) == before
    assert team.http("POST", "/api/v1/bundles", content=archive()).json()["repeated"] is False


def test_false_rows_are_refused_at_their_line_and_a_cancelled_run_cannot_be_signed_as_succeeded(cli, forge):
    cli("import", MIXED, "--bundle-only", "--out", BUNDLE)
    forge(pass_every_row)
    refused = cli("publish", BUNDLE)
    assert (refused.exit, refused.error) == (5, cli("verify", BUNDLE).error)
    assert refused.error["message"].startswith("events.jsonl, line 6: row ")
    shutil.rmtree(BUNDLE)
    cli("import", CANCELLED, "--bundle-only", "--out", BUNDLE)
    forge(lambda payloads: payloads[ENDED]["data"].update(status="succeeded", cause=None))
    assert (cli("verify", BUNDLE).exit, cli("publish", BUNDLE).exit, cli("runs").data["runs"]) == (5, 5, [])


def test_an_earlier_readers_rows_are_checked_in_what_both_versions_share(cli, forge):
    def as_version_1_wrote_them(payloads):
        for row in payloads[MEASURED]["data"]["rows"]:
            del row["grader"]
            row.pop("variantParts", None)
            row["inputTokens"] = 123

    cli("import", MIXED, "--bundle-only", "--out", BUNDLE)
    forge(read_by(1))
    forge(as_version_1_wrote_them)
    assert "10 rows against the native result, read again" in cli("verify", BUNDLE).data["checked"]
    assert cli("publish", BUNDLE).data["repeated"] is False


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        (pass_every_row, ", not passed"),
        (change_a_score, "has other scores"),
        (swap_answers, "has another input or output"),
        (repeat_an_index, "of the native result"),
    ],
)
def test_rows_that_todays_reader_reads_differently_verify_as_signed_and_are_not_published(
    cli, forge, change, difference
):
    cli("import", MIXED, "--bundle-only", "--out", BUNDLE)
    forge(read_by(1))
    forge(change)
    verified, refused = cli("verify", BUNDLE).data, cli("publish", BUNDLE)
    assert not any("read again" in line for line in verified["checked"])
    for message in (verified["notChecked"][-1], refused.error["message"]):
        assert "today's reads it differently (row " in message
        assert difference in message
        assert message.endswith("import the result again")
    assert (refused.exit, cli("runs").data["runs"]) == (5, [])


def test_an_earlier_reader_is_no_cover_for_a_shrunken_plan(cli, forge):
    def filtered(document):
        del document["results"]["results"][6:]

    def with_the_rows_as_the_plan(payloads):
        next(one for one in payloads if one["type"] == "framework.result.accepted")["data"]["planned"] = 6
        next(one for one in payloads if one["type"] == "gate.decided")["data"].update(verdict="pass", reasons=[])

    assert cli("import", edited(MIXED, filtered), "--bundle-only", "--out", BUNDLE).exit == 3
    forge(read_by(1))
    forge(with_the_rows_as_the_plan)
    assert "6 rows are all that were planned" in cli("publish", BUNDLE).error["message"]


def test_a_file_that_is_now_refused_verifies_as_an_earlier_reader_signed_it_and_is_not_published(cli, forge):
    cli("import", MIXED, "--bundle-only", "--out", BUNDLE)
    old, new = digest(MIXED.read_bytes()), digest(b"{}")
    artifact(old).unlink()
    write(artifact(new), b"{}")
    write(MANIFEST, MANIFEST.read_text().replace(old, new))
    forge(lambda payloads: payloads[COMMITTED]["data"].update(digest=new, size=2))
    forge(read_by(1))
    assert "the accepted result cannot be read" in cli("verify", BUNDLE).data["notChecked"][-1]
    assert "import the result again" in cli("publish", BUNDLE).error["message"]


def test_a_later_readers_rows_are_not_checked_and_not_published(cli, forge):
    cli("import", MIXED, "--bundle-only", "--out", BUNDLE)
    forge(read_by(READER_VERSIONS["promptfoo"] + 1))
    assert "needs a newer evalledger" in cli("verify", BUNDLE).data["notChecked"][-1]
    refused = cli("publish", BUNDLE)
    assert (refused.exit, "needs a newer evalledger" in refused.error["message"]) == (2, True)


def test_rows_cannot_be_added_to_an_open_run_by_leaving_its_native_result_out(cli, ledger, forge):
    cli("import", MIXED, "--bundle-only", "--out", BUNDLE)
    forge(pass_every_row)
    manifest, native = json.loads(MANIFEST.read_bytes()), digest(MIXED.read_bytes())
    ledger.put(definition_owner(manifest["workflow"]), [WORKFLOW.read_bytes()])
    ledger.put(run_owner(manifest["run"]), [MIXED.read_bytes()])
    ledger.append(lines_of(EVENTS)[:MEASURED])
    artifact(native).unlink()
    edit_manifest(lambda it: it["artifacts"].update({native: "omitted"}))
    with pytest.raises(evalledger.VerificationError, match="not in the bundle"):
        ledger.api.transfers.publish(io.BytesIO(archive()))


@pytest.fixture
def decided_again(cli):
    """Exports a run that passed a loose policy, and then failed a strict one."""
    run = imported(cli, "++-").data["runId"]
    assert [cli("gate", run, "--gate", policy(rule)).exit for rule in (LOOSE, STRICT)] == [0, 1]
    cli("export", run, "--out", BUNDLE)
    return run


def remove_proofs():
    (BUNDLE / "checkpoint").unlink()
    shutil.rmtree(BUNDLE / "proofs")


def swap_the_last_decisions():
    *lines, earlier, later = lines_of(EVENTS)
    write_lines(EVENTS, [*lines, later, earlier])


@pytest.mark.slow
def test_a_run_that_the_ledger_has_is_refused_with_a_damaged_policy_proof_or_context(cli, decided_again):
    a_policy, a_proof = min((BUNDLE / "policies").iterdir()), min((BUNDLE / "proofs").iterdir())
    for damage in (
        a_policy.unlink,
        lambda: write(a_policy, b"{}"),
        a_proof.unlink,
        lambda: write(a_proof, a_proof.read_text().replace("\nindex ", "\nindex 1")),
        CONTEXT.unlink,
        lambda: write_lines(CONTEXT, lines_of(CONTEXT)[1:]),
    ):
        with restored_afterwards():
            damage()
            assert (cli("verify", BUNDLE).exit, cli("publish", BUNDLE).exit) == (5, 5)
    assert cli("publish", BUNDLE).data["repeated"]


@pytest.mark.parametrize("has_proofs", [True, False])
def test_reordering_lines_cannot_change_the_latest_decision(cli, decided_again, has_proofs):
    if not has_proofs:
        remove_proofs()
    honest = cli("verify", BUNDLE).data
    assert [one["gate"]["verdict"] for one in honest["decisions"]] == ["pass", "fail"]
    requests = lines_of(CONTEXT)
    write_lines(CONTEXT, [*requests[2:], *requests[:2]])
    assert cli("verify", BUNDLE).data["decisions"] == honest["decisions"]
    swap_the_last_decisions()
    for command in ("verify", "publish"):
        refused = cli(command, BUNDLE)
        assert (refused.exit, refused.error["code"]) == (5, "decisions_reordered")


@pytest.fixture
def ask_again(ledger, home, decided_again):
    """Requests an earlier decision's policy again, and gives the line that an honest host would sign for it."""
    worker = load_or_create_signer(home.keys / "worker.pem")

    def like(line, name):
        stream = DECISIONS + name * 32
        work.request_decision(ledger.writer, decided_again, stream, payload_of(line)["data"]["policy"], None)
        work.assign(ledger.writer, stream, worker.key_id)
        return altered(line, worker, stream=stream)

    return like


@pytest.mark.slow
def test_decisions_that_overlapped_are_in_the_order_that_the_proofs_give(cli, ledger, decided_again, ask_again):
    passed, failed = lines_of(EVENTS)[-2:]
    asked_first, asked_second = ask_again(failed, "a"), ask_again(passed, "b")
    ledger.append([asked_second, asked_first])
    shutil.rmtree(BUNDLE)
    cli("export", decided_again, "--out", BUNDLE)
    assert cli("verify", BUNDLE).exit == 0
    swap_the_last_decisions()
    assert "the log has it first" in cli("verify", BUNDLE).error["message"]


@pytest.mark.slow
def test_a_false_later_verdict_is_not_published_and_the_true_one_is(cli, ledger, home, decided_again, ask_again):
    true = ask_again(lines_of(EVENTS)[-1], "a")
    lie = payload_of(true)["data"] | {"verdict": "pass", "reasons": []}
    shutil.rmtree(BUNDLE)
    cli("export", decided_again, "--out", BUNDLE)
    remove_proofs()
    lines, size = lines_of(EVENTS), ledger.writer.size()
    write_lines(EVENTS, [*lines, altered(true, load_or_create_signer(home.keys / "worker.pem"), data=lie)])
    assert (cli("publish", BUNDLE).error["code"], ledger.writer.size()) == ("decision_mismatch", size)
    write_lines(EVENTS, [*lines, true])
    assert (cli("publish", BUNDLE).data["repeated"], cli("audit").exit) == (False, 0)
