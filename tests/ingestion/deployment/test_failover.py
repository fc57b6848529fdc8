"""An external database that cuts its connections, fails over to a standby, or sits behind PgBouncer."""

import shutil
import socket
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from evalledger_ingestion.embedded.privileges import unprivileged_prefix
from evalledger_ingestion.embedded.server import bundled_programs
from evalledger_ingestion.store.database import Database
from evalledger_schemas.errors import UnavailableError
from tests.support.cli import eventually, finish, start
from tests.support.paths import MIXED, program, write
from tests.support.server import WITHOUT_A_WORKER
from tests.support.suites import configure, shell

PROGRAMS = bundled_programs()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def as_ordinary_user(folder):
    """The words before a program that refuses to run as root."""
    write(folder / "start.lock", "")
    return unprivileged_prefix(folder / "data", PROGRAMS / "postgres")


class Postgres:
    def __init__(self, name):
        self.data, self.port = Path(name).resolve() / "data", free_port()
        self._prefix = as_ordinary_user(self.data.parent)

    def run(self, name, *arguments):
        subprocess.run([*self._prefix, PROGRAMS / name, "-D", self.data, *arguments], check=True, capture_output=True)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k ''"
        self.run("pg_ctl", "start", "--log", self.data.parent / "log", "-o", options)

    def sql(self, query):
        with psycopg.connect(
            host="127.0.0.1", port=self.port, user="evalledger", dbname="postgres", autocommit=True
        ) as one:
            cursor = one.execute(query)
            return cursor.fetchall() if cursor.description else None

    def set(self, name, value):
        self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")
        eventually(lambda: self.sql(f"SHOW {name}") == [(value,)])


@pytest.fixture
def pair():
    """A primary with a synchronous standby, and the URL that names both."""
    primary, standby = Postgres("primary"), Postgres("standby")
    try:
        primary.run("initdb", "--username", "evalledger", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        primary.start()
        source = f"host=127.0.0.1 port={primary.port} user=evalledger"
        standby.run("pg_basebackup", "--dbname", source, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        standby.start()
        primary.set("synchronous_standby_names", "*")
        yield primary, standby, f"postgresql://evalledger@127.0.0.1:{primary.port},127.0.0.1:{standby.port}/postgres"
    finally:
        for one in (primary, standby):
            with suppress(subprocess.CalledProcessError):
                one.run("pg_ctl", "stop", "--mode", "immediate")


@pytest.fixture
def paused_run(home, sandbox):
    """Starts a run whose subject waits for a file. It gives the process, and a function that lets it go on."""
    started, signals = [], Path("signals").resolve()
    signals.mkdir()
    configure(home, mounts=[str(signals)])

    def begin(cli):
        suite = shell(f"until [ -e {signals}/go ]; do sleep 0.05; done")
        workflow = suite / "evalledger.yaml"
        write(workflow, workflow.read_text().replace("subject:\n", f"subject:\n  mounts: [{signals}]\n"))
        cli("runs")
        started.append(start("run", suite))
        eventually(lambda: cli("runs").data["runs"] or started[0].poll() is not None)
        return started[0], (signals / "go").touch

    yield begin
    for process in started:
        process.kill()


def statuses(cli):
    return [run["status"] for run in cli("runs").data["runs"]]


@pytest.mark.slow
def test_a_run_whose_connections_are_cut_is_not_abandoned_and_passes(cli, sql, paused_run, home, monkeypatch):
    process, go_on = paused_run(cli)
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    sql(f"SELECT pg_terminate_backend(pid, 5000) {others}")
    assert statuses(cli) == ["running"]
    with monkeypatch.context() as elsewhere:  # Another machine with the same keys cannot see this one's processes.
        shutil.copytree(home.keys, "elsewhere/keys")
        elsewhere.setenv("EVALLEDGER_HOME", str(Path("elsewhere").resolve()))
        assert statuses(cli) == ["running"]
    go_on()
    assert (finish(process).exit, statuses(cli)) == (0, ["succeeded"])


@pytest.mark.slow
def test_a_run_rides_out_a_failover(embedded, pair, paused_run, monkeypatch):
    primary, standby, url = pair
    monkeypatch.setenv("EVALLEDGER_DATABASE_URL", url)
    process, go_on = paused_run(embedded)
    primary.run("pg_ctl", "stop", "--mode", "immediate")
    go_on()
    assert any("Waiting: cannot reach the database" in line for line in process.stderr)
    standby.run("pg_ctl", "promote")
    assert statuses(embedded) in (["running"], ["succeeded"])
    assert (finish(process).exit, statuses(embedded), embedded("audit").exit) == (0, ["succeeded"], 0)


@pytest.mark.slow
def test_a_server_leaves_a_demoted_primary_for_the_promoted_standby(pair, serve):
    primary, standby, url = pair
    with closing(serve(url, *WITHOUT_A_WORKER).first_team()) as team:
        before = team.recorded().run
        primary.set("default_transaction_read_only", "on")  # It is fenced, and its connections stay open.
        standby.run("pg_ctl", "promote")
        after = team.recorded().run
        assert [run.run_id for run in team.admin.runs.page().items] == [after, before]
    assert standby.sql("SELECT count(*) FROM evalledger.events") > primary.sql("SELECT count(*) FROM evalledger.events")


def test_a_database_that_takes_no_writes_is_read_only_where_the_url_allows_it(database_url, sql):
    Database(database_url).close()
    (name,) = sql("SELECT current_database()").fetchone()
    sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    with pytest.raises(UnavailableError, match="read-only"):
        Database(database_url)
    with closing(Database(make_conninfo(database_url, target_session_attrs="any"))) as database:
        assert database.is_served() is False


@pytest.mark.parametrize(
    ("mode", "round_robin", "expected"),
    [("session", 0, None), ("transaction", 0, "transaction_pooling"), ("transaction", 1, "transaction_pooling")],
)
def test_pgbouncer_works_in_session_mode_and_is_refused_by_name_in_transaction_mode(
    embedded, database_url, monkeypatch, mode, round_robin, expected
):
    target, port, folder = conninfo_to_dict(database_url), free_port(), Path("bouncer").resolve()
    settings = write(
        folder / "pgbouncer.ini",
        f"[databases]\nledger = host={target['host']} dbname={target['dbname']} user={target['user']}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        f"pool_mode = {mode}\nserver_round_robin = {round_robin}\nmin_pool_size = 3\n",
    )
    command = [*as_ordinary_user(folder), program("pgbouncer"), settings]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as bouncer:
        try:
            assert any("process up" in line for line in bouncer.stderr)
            monkeypatch.setenv("EVALLEDGER_DATABASE_URL", f"postgresql://evalledger@127.0.0.1:{port}/ledger")
            answer = embedded("import", MIXED)
        finally:
            bouncer.kill()
    assert (answer.exit, answer.json.get("error", {}).get("code")) == (6 if expected else 1, expected)
    assert expected is None or "PgBouncer" in answer.error["message"]
