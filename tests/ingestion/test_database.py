"""Opening a database: migrations, session settings, and databases that cannot be used."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from psycopg.conninfo import make_conninfo

from evalledger_ingestion.embedded.server import embedded_postgres
from evalledger_ingestion.store import schema
from evalledger_ingestion.store.database import Database
from tests.support.paths import MIXED, write


def test_several_first_connections_migrate_once(database_url, sql):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: Database(database_url).close(), range(4)))
    assert sql("SELECT version FROM evalledger.migrations").fetchall() == [(number,) for number in range(1, 12)]


def test_a_program_refuses_a_database_that_a_newer_one_has_migrated(cli, sql, monkeypatch):
    run = cli("import", MIXED).data["runId"]
    scripts = [*schema._scripts(), b"CREATE TABLE evalledger.later (id int)"]
    with monkeypatch.context() as patched:
        patched.setattr(schema, "_scripts", lambda: scripts)
        assert cli("show", run).exit == 0
    assert sql("SELECT count(*) FROM evalledger.later").fetchone() == (0,)
    answer = cli("runs")
    assert (answer.exit, answer.error["code"]) == (6, "database_too_new")


def test_commits_are_durable_whatever_the_servers_default(database_url, sql):
    (name,) = sql("SELECT current_database()").fetchone()
    sql(f"ALTER DATABASE {name} SET synchronous_commit = off")
    with closing(Database(database_url)) as database, database.transaction() as ours:
        assert ours.execute("SHOW synchronous_commit").fetchone() == {"synchronous_commit": "on"}


@pytest.mark.parametrize(("encoding", "exit_code"), [("SQL_ASCII", 1), ("LATIN1", 6)])
def test_a_database_must_be_able_to_hold_any_name(embedded, server, sql, monkeypatch, encoding, exit_code):
    sql(f'CREATE DATABASE "{encoding}" ENCODING {encoding} TEMPLATE template0')
    monkeypatch.setenv("EVALLEDGER_DATABASE_URL", make_conninfo(server, dbname=encoding))
    answer = embedded("import", write("result.json", MIXED.read_bytes().replace(b"right_queue", "正解".encode())))
    assert (answer.exit, "LATIN1" in answer.out) == (exit_code, exit_code == 6)


@pytest.mark.slow
def test_an_external_database_replaces_the_embedded_one(embedded, home, tmp_path, monkeypatch):
    """On the oldest PostgreSQL that is supported."""
    if not (programs := Path("/usr/lib/postgresql/15/bin")).exists():
        pytest.skip("needs Debian's postgresql-15")
    with embedded_postgres(tmp_path / "external", programs) as url:
        monkeypatch.setenv("EVALLEDGER_DATABASE_URL", url)
        assert embedded("import", MIXED, "--out", "bundle").exit == 1
        assert embedded("show").data["counts"]["passed"] == 7
        assert "external PostgreSQL 15" in embedded("doctor").out
    assert embedded("verify", "bundle").exit == 0
    assert not home.postgres.exists()


def test_an_unreachable_database_is_named_and_its_password_is_not(embedded, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("EVALLEDGER_DATABASE_URL", f"postgresql://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/x")
        answer = embedded("import", MIXED, "--out", "bundle")
        assert embedded("doctor").exit == 6
    assert (answer.exit, answer.error["code"]) == (6, "database_unavailable")
    assert "refused" in answer.error["message"]
    assert "hunter2" not in answer.out + answer.err
    assert [path.name for path in Path().iterdir()] == ["the home"]


def test_a_malformed_database_url_is_bad_input_and_is_not_repeated(embedded, monkeypatch):
    monkeypatch.setenv("EVALLEDGER_DATABASE_URL", "mysql://me:hunter2@localhost/x")
    answer = embedded("runs")
    assert (answer.exit, answer.error["code"]) == (2, "invalid_database_url")
    assert "hunter2" not in answer.out + answer.err


def test_another_home_may_read_a_shared_database_but_not_enrol_itself(cli, tmp_path, monkeypatch):
    run = cli("import", MIXED).data["runId"]
    monkeypatch.setenv("EVALLEDGER_HOME", str(tmp_path / "another"))
    shown = cli("show", run).data
    assert (shown["counts"]["failed"], [row["label"] for row in shown["rows"]]) == (3, [None] * 3)
    assert cli("import", MIXED, "--expect-cases", 11).exit == 4
    monkeypatch.setenv("EVALLEDGER_TEAM", "ours")
    assert cli("import", MIXED).data["team"] == "ours"
    assert cli("show", run).error["code"] == "run_not_found"


def test_a_polled_lock_is_waited_for_until_its_holder_lets_go(database_url):
    def take(database):
        with database.polled_lock("name"):
            return "taken"

    with closing(Database(database_url)) as database, ThreadPoolExecutor(1) as pool:
        with database.polled_lock("name"):
            waiting = pool.submit(take, database)
            with pytest.raises(TimeoutError):
                waiting.result(0.2)
        assert waiting.result(30) == "taken"
