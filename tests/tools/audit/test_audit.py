"""What an auditor can prove, against an operator with the database and the keys."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import psycopg
import pytest

from evalledger._audit import replay_store, run_list
from evalledger_api.operations.runs import RunsHandler
from evalledger_host.keyfiles import load_or_create_signer
from evalledger_ingestion.store import log
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import definition_owner, run_owner
from evalledger_kernel.log.checkpoint import Checkpoint
from evalledger_kernel.log.merkle import Frontier, leaf_hash
from evalledger_schemas.api import Page
from evalledger_schemas.errors import RefusedError
from tests.support.cli import eventually
from tests.support.paths import DEEPEVAL, MIXED, program, write
from tests.support.records import answers, artifacts
from tests.support.streams import HOST, NATIVE, OTHER_DIGEST, OTHER_HOST, Stream, altered, payload_of, resign, rows

AT = "notification_id IN (SELECT notification_id FROM evalledger.positions WHERE team = %(team)s AND position {})"
FORGET_THE_TREE = [f"DELETE FROM evalledger.{table} WHERE team = %(team)s" for table in ("tree", "checkpoints")]


@pytest.fixture
def audited(team, remote):
    """Two runs of eight events, after four of the control plane, and an audit that passed."""
    streams = [team.recorded(), team.recorded()]
    answer = remote("audit")
    assert (answer.exit, answer.data["logSize"], answer.data["decisions"], answer.data["earlierSize"]) == (
        0,
        20,
        2,
        None,
    )
    return streams


def behind_its_back(team, *statements, **values):
    """In one transaction, so that the server never sees half of it."""
    with psycopg.connect(team.server.database_url) as connection:
        for statement in statements:
            connection.execute(statement, {"team": team.name, **values})


def finding(answer):
    assert answer.exit == 5, answer.out
    return f"{answer.error['code']}: {answer.error['message']}"


def test_an_honest_log_passes_again_as_it_grows(team, remote, audited):
    team.recorded()
    data = remote("audit").data
    assert (data["earlierSize"], data["logSize"], data["runs"], data["notChecked"]) == (20, 28, 3, [])


def test_an_edited_row_is_caught_at_its_index(team, remote, audited):
    line = audited[0].lines[1]
    edited = altered(line, time="2027-01-01T00:00:00Z")[:-95] + line[-95:]
    for state in (edited, b"\xff", None):
        behind_its_back(team, f"UPDATE evalledger.events SET state = %(state)s WHERE {AT.format('= 6')}", state=state)
        assert finding(remote("audit")).startswith("log_rewritten: entry 5:")


def test_a_row_edited_with_the_hosts_own_key_is_caught_even_with_the_tree_made_again(
    team, remote, audited, monkeypatch
):
    forged = altered(audited[0].lines[-1], time="2027-01-01T00:00:00Z")
    behind_its_back(team, f"UPDATE evalledger.events SET state = %(state)s WHERE {AT.format('= 12')}", state=forged)
    assert finding(remote("audit")).startswith("log_forked")
    assert finding(remote("audit", "--reset")).startswith("log_rewritten: the entries are not those")
    behind_its_back(team, *FORGET_THE_TREE)
    assert finding(remote("audit")).startswith("log_forked")


@pytest.mark.parametrize(("which", "first_gone"), [("= 7", 6), ("BETWEEN 5 AND 12", 4), ("> 12", 12), ("= 20", 19)])
def test_deleted_rows_and_a_cut_tail_are_caught(team, remote, audited, which, first_gone):
    behind_its_back(team, f"DELETE FROM evalledger.events WHERE {AT.format(which)}")
    assert finding(remote("audit")).startswith(f"log_truncated: entry {first_gone} is gone")


def test_a_tail_cut_and_signed_for_again_is_a_rollback(team, remote, audited, monkeypatch):
    remote("trust", "export", "--out", "trust.json")
    cut = [
        f"DELETE FROM evalledger.events WHERE {AT.format('> 12')}",
        "UPDATE evalledger.logs SET size = 12 WHERE team = %(team)s",
    ]
    behind_its_back(team, *cut, *FORGET_THE_TREE)
    assert finding(remote("audit")).startswith("log_rolled_back: the log has 12 events, and had 20")
    monkeypatch.setenv("EVALLEDGER_HOME", "another auditor")
    assert finding(remote("audit", "--trust", "trust.json")).startswith("log_rolled_back")


def test_a_run_whose_decision_was_refused_for_its_import_key_does_not_fail_the_audit(cli, ledger, home):
    cli("import", MIXED, "--bundle-only", "--out", "bundle")
    payloads = list(map(payload_of, Path("bundle/events.jsonl").read_bytes().splitlines()))
    payloads[0]["data"]["importKey"] = digest(b"other files")
    ledger.put(definition_owner(payloads[0]["workflow"]), [Path("bundle/workflow.json").read_bytes()])
    ledger.put(run_owner(payloads[0]["run"]), [*artifacts("result"), *answers()])
    ledger.append((lines := resign(payloads))[:-2])
    with pytest.raises(RefusedError, match="import key"):
        ledger.append(lines[-2:])
    answer = cli("audit")
    assert answer.exit == 0, answer.out


@pytest.mark.slow
def test_a_truncated_table_is_caught(cli, sql):
    cli("import", MIXED)
    assert cli("audit").exit == 0
    sql("TRUNCATE evalledger.events")
    assert finding(cli("audit")).startswith("log_truncated: entry 0")
    sql("DROP SCHEMA evalledger CASCADE")
    assert finding(cli("audit")).startswith("log_truncated: the whole log")
    cli("runs")
    assert finding(cli("audit")).startswith("log_forked")


def test_an_audit_never_passes_on_a_log_that_it_was_not_meant_for(cli, monkeypatch):
    assert [cli("audit").error["code"] for _ in range(2)] == ["team_not_found"] * 2
    cli("runs")
    monkeypatch.setenv("EVALLEDGER_TOKEN", "evl_for_a_server")
    assert [cli(*words).exit for words in (["audit"], ["import", MIXED], ["team", "show"])] == [2] * 3


@pytest.mark.slow
def test_a_restored_backup_is_caught_before_and_after_it_grows_again(embedded, serve, monkeypatch):
    """The whole home is copied, as the docs say to."""

    def use(server):
        monkeypatch.setenv("EVALLEDGER_SERVER", server.url)
        monkeypatch.setenv("EVALLEDGER_TOKEN", Path(server.data["tokenFile"]).read_text())

    use(server := serve(None))
    kept = embedded("import", MIXED).data
    assert server.stop() == 0
    shutil.copytree(server.home, "backup", symlinks=True)
    server.start_again()
    embedded("import", DEEPEVAL)
    assert (embedded("audit").exit, server.stop()) == (0, 0)
    shutil.rmtree(server.home)
    shutil.copytree("backup", server.home, symlinks=True)
    server.start_again()
    assert finding(embedded("audit")).startswith("log_rolled_back")
    assert embedded("show").data["rows"][0]["label"] == kept["rows"][0]["label"] == "T07"
    embedded("import", MIXED, "--expect-cases", 11)
    embedded("import", MIXED, "--expect-cases", 12)
    assert finding(embedded("audit")).startswith("log_forked")
    assert (embedded("audit", "--reset").exit, embedded("audit").exit) == (0, 0)


PASSED = """replace(facts, '"verdict":"fail"', '"verdict":"pass"')"""
EDITS = {
    "verdict": (f"UPDATE evalledger.view_runs SET facts = {PASSED}", "view_runs"),
    "excused": (
        f"""UPDATE evalledger.view_runs SET facts = replace({PASSED}, '"position":12', '"position":99')""",
        "view_runs",
    ),
    "cost": ("UPDATE evalledger.view_costs SET known_usd = 1, coverage = 'complete'", "view_costs"),
    "row": ("UPDATE evalledger.view_rows SET measurement = replace(measurement, 'failed', 'passed')", "view_rows"),
    "no rows": ("DELETE FROM evalledger.view_rows", "view_rows"),
    "no artifacts": ("DELETE FROM evalledger.view_artifacts", "view_artifacts"),
    "order": ("UPDATE evalledger.view_runs SET opened_at = 999", "view_runs"),
    "no run": ("DELETE FROM evalledger.view_runs", "view_runs number 1, not 2"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("statement", "what"), EDITS.values(), ids=EDITS)
def test_an_edited_projection_is_caught_and_a_rebuild_mends_it(team, remote, audited, statement, what):
    behind_its_back(team, f"{statement} WHERE team = %(team)s AND run = %(run)s", run=audited[0].run)
    found = finding(remote("audit"))
    assert (found.startswith("projection_mismatch"), what in found) == (True, True)
    assert (remote("rebuild").exit, remote("audit").exit) == (0, 0)


LIES = {
    "its gate": lambda views: [
        view.model_copy(update={"gate": view.gate.model_copy(update={"verdict": "pass"})}) for view in views
    ],
    "its place in the list": lambda views: views[::-1],
    "it is not listed": lambda views: views[1:],
}


@pytest.mark.parametrize(("what", "lie"), LIES.items(), ids=LIES)
def test_a_list_of_runs_that_sound_tables_do_not_give_is_caught(cli, ledger, monkeypatch, what, lie):
    for _ in range(2):
        ledger.append(Stream().sealed().upload(ledger).lines)
    listed = Page(items=lie(ledger.api.runs.page().items), next=None)
    monkeypatch.setattr(RunsHandler, "page", lambda *arguments, **filters: listed)
    assert what in finding(cli("audit"))


def test_a_trust_file_that_lacks_a_key_of_a_sound_log_is_caught(cli, ledger, monkeypatch):
    stream_entries = log.stream_entries
    monkeypatch.setattr(log, "stream_entries", lambda *arguments: list(stream_entries(*arguments))[:-1])
    assert "trust files" in finding(cli("audit"))


def test_what_happens_during_an_audit_is_no_finding(team, remote, audited, monkeypatch):
    compare, growing = run_list.compare, team.stream()
    team.ingest(growing.lines[:3])

    def meanwhile(*arguments):
        team.ingest(growing.lines)
        team.recorded()
        team.admin.runs.erase(audited[0].run)
        team.admin.hosts.revoke(HOST.key_id)
        return compare(*arguments)

    monkeypatch.setattr(run_list, "compare", meanwhile)
    assert remote("audit").data["notChecked"] == []


def test_a_run_that_never_holds_still_is_reported_as_not_checked(team, remote, audited, monkeypatch):
    growing, catch_up = team.stream(), run_list._catch_up
    lines = iter(growing.lines)

    def grow():
        team.ingest([next(lines)])

    monkeypatch.setattr(run_list, "_catch_up", lambda *arguments: (catch_up(*arguments), grow()))
    monkeypatch.setattr(run_list, "compare", lambda *arguments, real=run_list.compare: grow() or real(*arguments))
    assert remote("audit").data["notChecked"] == ["the listing of 1 run that kept changing during the audit"]


def test_a_row_planted_past_the_logs_end_excuses_no_projection(team, remote, audited):
    plant = """
        WITH planted AS (INSERT INTO evalledger.events VALUES (%(team)s, 1, '', %(line)s) RETURNING notification_id)
        INSERT INTO evalledger.positions SELECT %(team)s, 99, notification_id FROM planted
    """
    edit = f"{EDITS['excused'][0]} WHERE team = %(team)s AND run = %(run)s"
    behind_its_back(team, plant, edit, run=audited[0].run, line=audited[0].lines[0])
    assert finding(remote("audit")).startswith("log_rewritten: the tables events and positions")


def test_a_revocation_that_is_left_out_of_trust_files_is_caught(team, remote, audited):
    team.admin.hosts.revoke(HOST.key_id)
    behind_its_back(team, f"UPDATE evalledger.events SET originator_id = %(team)s WHERE {AT.format('= 21')}")
    assert "file an event where it does not belong" in finding(remote("audit"))


def test_an_export_may_be_older_than_the_ledger_but_not_than_an_earlier_export(team, remote):
    for name in ("older", "newer"):
        team.recorded()
        remote("export", "--log", "--out", name)
    assert [remote("audit", *where).exit for where in ([], ["older"], ["newer"], ["older"])] == [0, 0, 0, 5]


def test_a_replay_keeps_only_a_few_streams_in_memory(team, remote, monkeypatch):
    streams = [team.stream() for _ in range(6)]
    team.ingest([line for lines in zip(*(stream.lines for stream in streams), strict=True) for line in lines])
    load, held = replay_store.ReplayStore.load, []
    monkeypatch.setattr(replay_store, "_STREAMS_IN_MEMORY", 2)
    monkeypatch.setattr(
        replay_store.ReplayStore, "load", lambda self, names: (load(self, names), held.append(len(self.facts)))
    )
    assert (remote("audit").data["decisions"], max(held)) == (6, 2)


def sign_again(team, lines):
    """An operator with every key."""
    tree = Frontier()
    for line in lines:
        tree.append(leaf_hash(line))
    write("log/log.jsonl", b"".join(line + b"\n" for line in lines))
    signer = load_or_create_signer(team.server.home / "keys" / f"log-{team.name}.pem")
    write("log/checkpoint", Checkpoint.sign(signer, team.admin.log.keys().origin, tree.size, tree.root).note)


def test_an_export_is_audited_offline_and_holds_even_a_log_signed_anew_to_the_rules(team, remote, monkeypatch):
    first = team.recorded()
    team.admin.hosts.retire(HOST.key_id)
    remote("export", "--log", "--out", "log")
    lines = Path("log/log.jsonl").read_bytes().splitlines()
    monkeypatch.setenv("EVALLEDGER_SERVER", "http://127.0.0.1:9")
    assert remote("audit", "log").data["decisions"] == 1

    def after(change):
        change()
        return finding(remote("audit", "log", "--reset"))

    payloads = list(map(payload_of, first.lines))
    payloads[6]["data"] |= {"verdict": "pass", "reasons": []}
    assert "decision_mismatch" in after(lambda: sign_again(team, [*lines[:4], *resign(payloads)]))
    assert "key_inactive" in after(lambda: sign_again(team, [*lines[:4], lines[-1], *first.lines]))
    sign_again(team, lines)
    assert "more than" in after(lambda: write("log/log.jsonl", b"\n".join([*lines, lines[-1]])))
    sign_again(team, lines)
    real = Checkpoint.read(Path("log/checkpoint").read_text())
    assert "not signed by" in after(
        lambda: write("log/checkpoint", Checkpoint.sign(HOST, real.origin, real.size, real.root).note)
    )
    assert "not that version" in after(lambda: write(next(Path("log/workflows").iterdir()), "{}"))


def test_the_server_signs_checkpoints_unasked(team):
    team.recorded()
    size = "SELECT size FROM evalledger.checkpoints WHERE team = %s"
    assert eventually(lambda: team.server.sql(size, [team.name]) == [(12,)])


def test_no_checkpoint_covers_an_uncommitted_event(ledger):
    with ledger.database.transaction() as sql:
        size = log.lock(sql, "default")
        sql.execute("UPDATE evalledger.logs SET size = size + 1")
        assert ledger.checkpointer.catch_up("default").size == size


@pytest.mark.slow
def test_gos_own_library_verifies_our_checkpoints_and_proofs(team):
    if not (library := Path("/usr/share/gocode/src/golang.org/x/mod")).exists():
        pytest.skip("needs Debian's golang-golang-x-mod-dev")
    team.recorded(rows(*"P" * 20), chunk=1)
    old, client = team.admin.log.checkpoint(), team.admin.log
    team.recorded(rows(*"P" * 30), chunk=1)
    given = {
        "Key": client.keys().verifier_key,
        "Old": old,
        "Lines": [entry.line for entry in client.entries().items],
        "Proofs": [client.inclusion_proof(index) for index in range(team.size())],
        "Consistency": client.consistency_proof(31, team.size()).hashes,
    }
    variables = os.environ | {"GO111MODULE": "off", "GOPATH": str(library.parents[3]), "GOFLAGS": "", "GOPROXY": "off"}
    subprocess.run(
        [program("go"), "build", "-o", "check", Path(__file__).with_name("check_proofs.go")], env=variables, check=True
    )

    def check(**changes):
        return subprocess.run(["./check"], input=json.dumps(given | changes), capture_output=True, text=True).stdout

    assert check() == "68 entries are in a tree that extends the one of 31\n"
    assert check(Lines=given["Lines"][::-1]) == check(Consistency=given["Consistency"][::-1]) == ""
    assert check(Old=old.replace("\n31\n", "\n32\n")) == ""


@pytest.mark.slow
@pytest.mark.parametrize("code", ["bad_signature", "broken_chain"])
def test_a_bad_event_amid_many_measurements_is_named_by_audit_and_by_verify(team, remote, code):
    team.recorded(rows(*"P" * 60), chunk=1)
    stream = team.recorded(rows(*"PF" * 150), chunk=1, signer=OTHER_HOST)
    assert remote("export", "--log", "--out", "log").exit == remote("export", stream.run, "--out", "bundle").exit == 0
    assert remote("audit").data["decisions"] == remote("audit", "log").data["decisions"] == 2
    index = (file := Path("log/log.jsonl")).read_bytes().splitlines().index(line := stream.lines[270])
    spoilt = altered(line, OTHER_HOST, prev=OTHER_DIGEST)
    spoilt = spoilt if code == "broken_chain" else spoilt[:-95] + line[-95:]
    for path in (file, Path("bundle/events.jsonl")):
        path.write_bytes(path.read_bytes().replace(line, spoilt))
    assert re.match(rf"log_rewritten: entry {index}: .*\({code}\)", finding(remote("audit", "log")))
    manifest = json.loads(Path("bundle/manifest.json").read_bytes())
    manifest["artifacts"][native := digest(NATIVE)] = "omitted"  # No reader could make these rows from it.
    write("bundle/manifest.json", json.dumps(manifest))
    Path("bundle/artifacts", native.replace(":", "/")).unlink()
    assert finding(remote("verify", "bundle")).startswith(f"{code}: events.jsonl, line 271")
