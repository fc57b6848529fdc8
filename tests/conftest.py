"""The fixtures that the whole suite shares: databases, servers, the command line, and fake models and tools."""

import os
import re
import secrets
from contextlib import closing, contextmanager

import psycopg
import pytest
from hypothesis import HealthCheck, settings
from psycopg.conninfo import make_conninfo

from evalledger._home import Home
from evalledger_host.sandbox.bubblewrap import find_bubblewrap
from evalledger_ingestion.embedded.server import embedded_postgres
from evalledger_ingestion.store.database import Database
from evalledger_schemas.errors import UnavailableError
from tests.support.cli import Cli
from tests.support.fake_tool import FakeTool
from tests.support.grading_driver import GradingDriver
from tests.support.ledger import TeamLedger
from tests.support.paths import REPOSITORY
from tests.support.server import WITHOUT_A_WORKER, Server
from tests.support.streams import HOST
from tests.support.upstream import Upstream

_OUTSIDE_VARIABLE = r"EVALLEDGER_|GITHUB_|GITLAB_|CI_|.*_(API_KEY|API_BASE|BASE_URL)$"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure():
    """Keeps the commands of shared fixtures from leaving a preloader, as `_own_home` does for those of a test."""
    os.environ["EVALLEDGER_PRELOAD_SECONDS"] = "0"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Turns a skipped test into a failure in CI."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a test may not skip in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    """Gives each test its own home and working folder, and hides the user's ledger, model keys and CI job.

    Installed frameworks are shared, and kept between test runs.
    """
    for name in [name for name in os.environ if re.match(_OUTSIDE_VARIABLE, name)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("EVALLEDGER_HOME", str(tmp_path / "the home"))
    monkeypatch.setenv("EVALLEDGER_CACHE", str(REPOSITORY / ".cache"))
    monkeypatch.setenv("EVALLEDGER_PRELOAD_SECONDS", "0")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def home():
    return Home.from_environment()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The URL of one PostgreSQL server that the whole session shares."""
    with embedded_postgres(tmp_path_factory.mktemp("postgres")) as url:
        yield url


@contextmanager
def new_database(server):
    name = f"test_{secrets.token_hex(6)}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield make_conninfo(server, dbname=name)
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def database_url(server):
    """The URL of a new, empty database."""
    with new_database(server) as url:
        yield url


@pytest.fixture(scope="session")
def shared_server(server, tmp_path_factory):
    """An `evalledger serve` with no worker. Starting one takes seconds, so tests share it, each in its own team."""
    with new_database(server) as url:
        options = [*WITHOUT_A_WORKER, "--lease-seconds", 2, "--rate-limit", 10_000]
        running = Server(tmp_path_factory.mktemp("served") / "home", url, *options)
        yield running
        assert running.stop() == 0
        assert '"event": "fault"' not in running.log


@pytest.fixture
def team(shared_server):
    """A new team on the shared server."""
    with closing(shared_server.new_team()) as made:
        yield made


@pytest.fixture
def serve(tmp_path):
    """A function that starts a server for this test alone."""
    started = []

    def start(database_url, *options, **variables):
        started.append(Server(tmp_path / "served", database_url, *options, **variables))
        return started[-1]

    yield start
    for running in started:
        if running.process.poll() is None:
            running.stop()


@pytest.fixture
def remote(embedded, team, monkeypatch):
    """The command line against the shared server, as the administrator of `team`, with no enrolled key."""
    monkeypatch.setenv("EVALLEDGER_SERVER", team.server.url)
    monkeypatch.setenv("EVALLEDGER_TOKEN", team.admin_token)
    return embedded


@pytest.fixture(params=["cli", "remote"])
def either(request):
    """The command line on its own ledger, and then against a server that has enrolled its key."""
    command = request.getfixturevalue(request.param)
    command("host", "enrol", command("host", "key").data["file"])
    return command


@pytest.fixture
def sql(database_url):
    """A function that runs SQL directly on the test's database, bypassing the ledger."""
    with psycopg.connect(database_url, autocommit=True) as connection:
        yield connection.execute


@pytest.fixture
def ledger(database_url, home):
    """One team of a local ledger, with the stream builder's host key enrolled."""
    with closing(Database(database_url)) as database:
        opened = TeamLedger(home, database)
        opened.enrol(HOST.public_key, "developer")
        yield opened


@pytest.fixture
def embedded(capsys):
    """The command line with its defaults, on the home's own embedded PostgreSQL."""
    return Cli(capsys)


@pytest.fixture
def cli(embedded, database_url, monkeypatch):
    """The command line on a new database of a server that is already up, which is quicker."""
    monkeypatch.setenv("EVALLEDGER_DATABASE_URL", database_url)
    return embedded


@pytest.fixture
def sandbox():
    """Bubblewrap. The test is skipped where it is unavailable."""
    try:
        return find_bubblewrap()
    except UnavailableError as error:
        pytest.skip(error.message)


@pytest.fixture
def upstream():
    """A fake model provider on loopback."""
    with Upstream() as running:
        yield running


@pytest.fixture
def tool():
    """A fake MCP server on loopback."""
    with FakeTool() as running:
        yield running


@pytest.fixture
def grading_driver(cli, tool, upstream, monkeypatch):
    """A local ledger that is ready to grade, with a connector, two models and no pause between retries."""
    monkeypatch.setattr("evalledger_host.grading.paid_calls.RETRY_SECONDS", (0, 0, 0))
    made = GradingDriver(cli, tool, upstream)
    made.configure()
    return made


@pytest.fixture
def served(remote, team, tool, upstream):
    """A team on the shared server that is ready to grade. Its `worker()` starts a worker with the same config."""
    made = GradingDriver(remote, tool, upstream)
    file = made.configure(team=team.name)
    team.register(file)
    remote("host", "enrol", remote("host", "key").data["file"])
    made.worker = lambda name="worker": team.worker(name, "--imports-only", "--config", file)
    return made


@pytest.fixture
def deciding(either, request):
    """The command line on its own ledger, and then against a server with a worker to decide gates."""
    if "EVALLEDGER_SERVER" in os.environ:
        request.getfixturevalue("team").worker("worker", "--imports-only")
    return either
