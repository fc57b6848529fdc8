"""An audit finds an edit to any table that follows from the log, and names every other table with a reason."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import pytest
from psycopg.sql import SQL, Identifier

from evalledger._audit import tables
from evalledger._audit.unchecked_tables import UNKNOWN
from evalledger._home import Home
from evalledger_host.remote.transport import Transport
from evalledger_ingestion.control import erasure
from evalledger_ingestion.store.database import Database
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import evidence_owner
from evalledger_projections.projector import Projector
from evalledger_schemas.events import MeasurementsProjected
from evalledger_schemas.retention import EvidenceLinked, EvidenceRead, RowLink
from tests.support import many_runs
from tests.support.ledger import TeamLedger
from tests.support.paths import FIXTURES
from tests.support.streams import HOST, OTHER_HOST, Stream, accepted, artifact, ended, row, rows, started
from tests.tools.verify.test_released_formats import write_keys

RELEASED = FIXTURES / "format-9"
CATALOGUE = """
    SELECT relname, attname, format_type(atttypid, NULL) FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
    WHERE relnamespace = 'evalledger'::regnamespace AND relkind IN ('r', 'p') AND attnum > 0 AND NOT attisdropped
        AND attgenerated = ''
    ORDER BY relname, attnum DESC
"""
# Another value for a column of each type.
ANOTHER = {
    "text": "coalesce({}, '') || 'x'",
    "text[]": "{} || ARRAY['x']",
    "smallint": "{} + 1000",
    "integer": "{} + 1000",
    "bigint": "{} + 1000",
    "numeric": "{} + 1",
    "boolean": "NOT {}",
    "bytea": "{} || 'x'::bytea",
    "jsonb": """{} || '{{"x": 1}}'""",
    "date": "{} + 1",
    "timestamp with time zone": "{} + interval '1 microsecond'",
}
# What these hold is the log itself, which only a backup repairs.
THE_LOG = {"events", "positions", "logs", "checkpoints"}


def fill(sql, home, database_url):
    """Restores a ledger with labels, a governed gate and grading passes, and adds every other kind of row and state."""
    sql((RELEASED / "database.sql").read_text())
    write_keys(home.keys)
    shutil.copytree(RELEASED / "content", home.content)
    with closing(Database(database_url)) as database:
        ledger = TeamLedger(home, database)
        api = ledger.api
        ledger.enrol(OTHER_HOST.public_key, "developer")
        linked = Stream(signer=OTHER_HOST).upload(ledger)
        ledger.content.put("default", evidence_owner(linked.run), [b"spans"])
        link = EvidenceLinked(attempt=1, links=[RowLink(row=0, traces=["ab" * 16], link=digest(b"spans"))])
        linked.add(linked.workflow.opening('Süite "\\ \u2028 😀', None, None), started(), link, artifact(), ended())
        ledger.append(linked.add(accepted(1, 1), MeasurementsProjected(rows=[row(0, "P")])).decided().lines)
        ((stream,),) = sql("SELECT min(stream) FROM evalledger.streams WHERE starts_with(stream, 'pass/')")
        erasure.record_read(ledger.writer, EvidenceRead(pass_id=stream[5:], row=0, stage=0, by=None))
        api.team.define_role("reader", ["evaluation.read"])
        api.team.add("vera", ["viewer"])
        api.grading.set_funds({"limitUsd": "5"})
        api.grading.set_capture({"capture": "full"})
        api.proposals.set_rules({"approvers": 2})
        api.labels.define({"name": "tone", "type": "boolean"})
        tokens = [api.tokens.create(api.team.add(f"the-{role}", [role]).id).token for role in ("auditor", "admin")]
        api.runs.page()
    return tokens


@pytest.fixture
def local(cli, sql, home, database_url):
    """The command line on a full ledger, and a function that rebuilds it."""
    fill(sql, home, database_url)
    return cli, lambda: cli("rebuild").exit


@pytest.fixture
def through_a_server(embedded, sql, database_url, serve, tmp_path, monkeypatch):
    """The command line as an auditor of a server with a full ledger, and a function that rebuilds it.

    The server has no background work, which could write over an edit.
    """
    auditor, administrator = fill(sql, Home(home=tmp_path / "served"), database_url)
    server = serve(database_url, "--only", "public", "--only", "internal", "--rate-limit", 10_000)
    monkeypatch.setenv("EVALLEDGER_SERVER", server.url)
    monkeypatch.setenv("EVALLEDGER_TOKEN", auditor)

    def rebuild():
        with monkeypatch.context() as patched:
            patched.setenv("EVALLEDGER_TOKEN", administrator)
            return embedded("rebuild").exit

    return embedded, rebuild


def edit_each(cli, rebuild, sql, every_column):
    """Edits a row of each table that the audit claims to check, and returns the edits that it did not find."""
    unchecked = cli("audit").data["tablesNotChecked"]
    assert [name for name, reason in unchecked.items() if reason == UNKNOWN] == []
    missed, edited = [], set()
    for table, column, kind in sql(CATALOGUE).fetchall():
        is_excused = table in unchecked or f"{table}.{column}" in unchecked
        if is_excused or column in ("team", "application_name") or (table in edited and not every_column):
            continue
        edited.add(table)
        name, field = Identifier("evalledger", table), Identifier(column)
        # The last row, or of `streams` a run's, so that the edit does not lock the auditor out.
        where = SQL("WHERE starts_with(stream, 'run/')" if table == "streams" else "")
        found = sql(SQL("SELECT ctid::text, {}::text FROM {} {} ORDER BY ctid DESC").format(field, name, where))
        assert found.rowcount, f"{table} has no row to edit"
        place, before = found.fetchone()
        update = SQL("UPDATE {} SET {} = {} WHERE ctid = %s::tid RETURNING ctid::text")
        ((place,),) = sql(update.format(name, field, SQL(ANOTHER[kind]).format(field)), [place])
        answer = cli("audit")
        if answer.exit != 5:
            missed.append((table, column, answer.out))
        if every_column or table in THE_LOG:
            assert sql(update.format(name, field, SQL(f"%s::{kind}")), [before, place]).rowcount == 1
        else:
            assert (answer.error["code"], table in answer.error["message"]) == ("projection_mismatch", True)
            assert rebuild() == 0
            assert cli("audit").exit == 0, table
    assert (cli("audit").exit, edited >= THE_LOG | {"streams", "view_labels"}) == (0, True)
    return missed


@pytest.mark.slow
def test_an_edit_to_any_table_is_found_and_repaired_or_the_table_is_listed_as_not_checked(local, sql):
    assert edit_each(*local, sql, every_column=False) == []


@pytest.mark.slow
def test_an_auditor_of_a_server_finds_an_edit_to_any_column(through_a_server, sql):
    assert edit_each(*through_a_server, sql, every_column=True) == []


STATES = {
    "control/principal/": ('"viewer"', '"admin"'),
    "control/role/": ("evaluation.read", "team.admin"),
    "control/token/": ('"expiresAt":"2', '"expiresAt":"3'),
    "control/keys": ('"developer"', '"managed"'),
    "control/gate/": ('"changes":1', '"changes":2'),
    "control/proposal/": ('"active"', '"approved"'),
    "control/governance": ("false", "true"),
    "control/funds": ('"5"', '"500"'),
    "control/grading": ('"full"', '"off"'),
    "control/evaluator/": ('"version":1', '"version":2'),
    "control/score/": ("tone", "tune"),
    "pass/": ('"completed"', '"abandoned"'),
    "run/": ('"erased":false', '"erased":true'),
}


@pytest.mark.slow
def test_an_edit_to_each_kind_of_state_is_named_and_repaired(through_a_server, sql):
    cli, rebuild = through_a_server
    for kind, (old, new) in STATES.items():
        edit = "UPDATE evalledger.streams SET state = replace(state, %s, %s) WHERE starts_with(stream, %s)"
        assert sql(edit + " AND strpos(state, %s) > 0", [old, new, kind, old]).rowcount, kind
    message = cli("audit").error["message"]
    assert [kind for kind in STATES if f"streams ({kind}" not in message] == []
    assert (rebuild(), cli("audit").exit) == (0, 0)


@pytest.mark.slow
def test_a_flipped_label_and_a_viewer_made_administrator_are_found(local, sql):
    cli, rebuild = local
    sql("""UPDATE evalledger.view_labels SET label = replace(label, '"passed":true', '"passed":false')""")
    sql("""UPDATE evalledger.streams SET state = replace(state, '"viewer"', '"admin"')""")
    answer = cli("audit")
    assert (answer.exit, answer.error["code"]) == (5, "projection_mismatch")
    assert "streams (control/principal/) has an altered row, and view_labels has an altered row" in answer.out
    assert (rebuild(), cli("audit").exit) == (0, 0)


def test_every_table_and_column_is_checked_or_has_a_reason_and_a_new_one_is_listed(cli, sql):
    cli("runs")
    assert UNKNOWN not in cli("audit").data["tablesNotChecked"].values()
    sql("CREATE TABLE evalledger.novel (team text); ALTER TABLE evalledger.view_runs ADD novel text")
    unchecked = cli("audit").data["tablesNotChecked"]
    assert [name for name, reason in unchecked.items() if reason == UNKNOWN] == ["novel", "view_runs.novel"]
    printed = " ".join(cli.text("audit").out.split())
    assert f"not checked novel, view_runs.novel: {UNKNOWN}" in printed
    assert f"not checked sign_ins: {unchecked['sign_ins']}" in printed


@pytest.mark.slow
@pytest.mark.parametrize(
    "edit",
    [
        "INSERT INTO evalledger.streams SELECT team, 'control/token/' || repeat('0', 16), seq, hash, state "
        "FROM evalledger.streams WHERE team = %s AND starts_with(stream, 'control/token/')",
        "UPDATE evalledger.streams SET state = state::jsonb - 'phase' WHERE team = %s AND stream ^@ 'run/'",
        "UPDATE evalledger.streams SET state = 'no JSON' WHERE team = %s AND stream ^@ 'run/'",
        "DELETE FROM evalledger.view_mentions WHERE team = %s",
        "DELETE FROM evalledger.tree WHERE team = %s AND position = 3",
        "UPDATE evalledger.checkpoints SET size = 99 WHERE team = %s",
    ],
    ids=["planted token", "dropped field", "unreadable state", "no index", "hole in the tree", "frozen checkpoint"],
)
def test_planted_and_deleted_rows_are_found_and_repaired(team, remote, edit):
    team.recorded()
    assert remote("audit").exit == 0
    assert team.server.sql(edit, [team.name])
    assert remote("audit").error["code"] == "projection_mismatch"
    assert (remote("rebuild").exit, remote("audit").exit) == (0, 0)


@pytest.mark.parametrize(
    "edit",
    [
        "DELETE FROM evalledger.checkpoints",
        "UPDATE evalledger.checkpoints SET size = size - 1",
        "DELETE FROM evalledger.tree",
        "INSERT INTO evalledger.tree SELECT team, size + 1, 'planted' FROM evalledger.checkpoints",
        "DELETE FROM evalledger.streams WHERE stream = 'control/keys'",
        "UPDATE evalledger.streams SET state = '{}' WHERE stream = 'control/keys'",
    ],
    ids=["no checkpoint", "checkpoint set back", "no tree", "planted leaf", "no keys", "empty keys"],
)
def test_an_edit_that_stops_the_next_checkpoint_is_a_finding_that_a_rebuild_repairs(cli, ledger, sql, edit):
    ledger.checkpointer.catch_up("default")
    ledger.api.team.add("vera", ["viewer"])
    sql(edit)
    error = cli("audit").error
    assert (error["code"], "`evalledger rebuild`" in error["message"]) == ("projection_mismatch", True)
    assert (cli("rebuild").exit, cli("audit").exit) == (0, 0)


def test_a_rebuild_refuses_events_that_the_last_checkpoint_was_not_signed_over(cli, ledger, sql):
    ledger.append(Stream().sealed().upload(ledger).lines)
    assert cli("audit").exit == 0
    tree = sql("TABLE evalledger.tree").fetchall()
    sql("UPDATE evalledger.events SET state = state || ' '::bytea WHERE topic = 'workflow.completed'")
    assert (cli("rebuild").error["code"], sql("TABLE evalledger.tree").fetchall()) == ("log_damaged", tree)


def test_projections_that_lag_are_compared_as_far_as_they_claim_to_go(cli, ledger, sql):
    stream = Stream().sealed(rows(*"PFPPEU"), chunk=1).upload(ledger)
    ledger.append(stream.lines)
    ledger.projector.catch_up("default", ledger.writer.size() - 5)
    assert cli("audit").exit == 0
    sql("UPDATE evalledger.view_cursors SET notification_id = notification_id - 5")
    assert "the rows of view_rows number 6, not 3" in cli("audit").error["message"]
    assert (cli("rebuild").exit, cli("audit").exit) == (0, 0)


def test_a_run_that_died_between_its_decision_and_its_seal_causes_no_finding(cli, ledger):
    stream = Stream().measured().upload(ledger)
    ledger.append(stream.add(stream.replay.decision()).lines)
    assert ledger.find(stream.run).status == "succeeded"
    ledger.abandon_unattended(HOST.key_id)
    assert (ledger.find(stream.run).status, cli("audit").exit) == ("abandoned", 0)


@pytest.mark.slow
def test_projecting_one_event_at_a_time_causes_no_finding(local, sql, database_url):
    cli, _ = local
    size = cli("audit").data["logSize"]
    sql("COMMENT ON TABLE evalledger.view_cursors IS '0'")  # So the projections start again.
    with closing(Database(database_url)) as database:
        projector = Projector(database)
        assert [projector.step("default", position + 1) for position in range(size)] == list(range(1, size + 1))
    assert cli("audit").exit == 0


def test_new_events_do_not_excuse_an_edit(team, remote, monkeypatch):
    team.recorded()
    team.admin.runs.page()
    team.server.sql("UPDATE evalledger.view_totals SET passed = 9 WHERE team = %s", [team.name])
    make = tables.TableCheck.__init__

    def make_and_record(*arguments):
        make(*arguments)
        team.recorded()

    monkeypatch.setattr(tables.TableCheck, "__init__", make_and_record)
    assert "view_totals" in remote("audit").error["message"]


@pytest.mark.slow
def test_a_log_that_grows_throughout_causes_no_finding(team, remote, monkeypatch):
    monkeypatch.setenv("EVALLEDGER_TOKEN", team.token("auditor"))
    done = Event()

    def grow():
        while not done.is_set():
            for line in team.stream(rows(*"PFP"), chunk=1).lines:
                assert team.ingest([line]).status_code == 200
            team.token("viewer")

    with ThreadPoolExecutor(1) as pool:
        growing = pool.submit(grow)
        try:
            sizes = set()
            while len(sizes) < 8 and not growing.done():
                sizes.add(remote("audit").data["logSize"])
        finally:
            done.set()
        growing.result()


def test_the_requests_do_not_grow_with_the_runs(team, remote, monkeypatch):
    read, requests = Transport.read, []
    monkeypatch.setattr(Transport, "read", lambda *given: requests.append(given[1].path) or read(*given))

    def requests_after(runs):
        many_runs.record(team, [many_runs.small_run(team, f"run-{runs}-{number}") for number in range(runs)])
        requests.clear()
        assert remote("audit").exit == 0
        return sorted(requests)

    assert "/api/v1/runs" in (few := requests_after(1))
    assert requests_after(10) == few


def test_a_damaged_log_does_not_stop_an_upgrade_and_is_then_reported(cli, sql, home):
    sql((FIXTURES / "format-1" / "database.sql").read_text())
    write_keys(home.keys)
    sql("DELETE FROM evalledger.events WHERE originator_version = 5")
    assert (cli("migrate").exit, cli("audit").exit) == (0, 5)


def test_a_server_of_another_version_is_neither_passed_nor_accused(team, remote, monkeypatch):
    monkeypatch.setattr(tables, "VERSION", tables.VERSION + 1)
    answer = remote("audit")
    assert (answer.exit, answer.error["code"]) == (2, "unsupported_protocol")
