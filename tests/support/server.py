"""Runs a real `evalledger serve`, and acts on one of its teams as a user or a host."""

import json
import os
import secrets
import signal
import ssl
import subprocess
import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import httpx2
import psycopg

from evalledger import Client
from evalledger._home import Home, now
from evalledger._local.ledger import LocalLedger
from evalledger_host.connectors.discovery import discover, registered_reports
from evalledger_host.keyfiles import load_or_create_signer
from evalledger_host.remote.client import HostClient, host_token
from evalledger_ingestion.control import reports
from evalledger_ingestion.control.settings import record_config
from evalledger_ingestion.store.database import Database
from tests.support.cli import EVALLEDGER, eventually
from tests.support.paths import REPOSITORY
from tests.support.streams import HOST, Stream

WITHOUT_A_WORKER = [word for part in ("public", "internal", "projector", "checkpointer") for word in ("--only", part)]


class Daemon:
    """A long-running command, which prints one line of JSON when it is ready."""

    def __init__(self, arguments, home, **variables):
        self.home, self._log = Path(home), Path(f"{home}.log")
        own = {"EVALLEDGER_HOME": str(home), "EVALLEDGER_CACHE": str(REPOSITORY / ".cache")}
        self._variables = clean_environment() | own | variables
        self.start(*arguments)

    def start(self, *arguments):
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [*EVALLEDGER, *map(str, arguments), "--json"], env=self._variables, stdout=subprocess.PIPE, stderr=log
            )
        answer = json.loads(self.process.stdout.readline() or "{}")
        assert answer.get("ok"), (answer, self.log)
        self.data = answer["data"]

    @property
    def log(self):
        return self._log.read_text()

    def stop(self, kind=signal.SIGTERM):
        self.process.send_signal(kind)
        self.process.stdout.close()
        return self.process.wait(60)


def clean_environment():
    others = {name: value for name, value in os.environ.items() if not name.startswith("EVALLEDGER_")}
    return others | {"EVALLEDGER_PRELOAD_SECONDS": "0"}


class Server(Daemon):
    """A running `evalledger serve` on free ports."""

    def __init__(self, home, database_url, *options, **variables):
        self.database_url, self._options = database_url, options
        if database_url:
            Database(database_url).close()
            variables["EVALLEDGER_DATABASE_URL"] = database_url
        super().__init__(["serve", "--port", 0, "--internal-port", 0, *options], home, **variables)
        self.url, self.internal_url = self.data["url"], self.data["internalUrl"]

    def start_again(self):
        ports = [url.rpartition(":")[2] for url in (self.url, self.internal_url)]
        self.start("serve", "--port", ports[0], "--internal-port", ports[1], *self._options)

    def first_team(self):
        return Team(self, "default", Path(self.data["tokenFile"]).read_text().strip())

    def new_team(self):
        home = Home(home=self.home, team=f"t{secrets.token_hex(6)}")
        with closing(Database(self.database_url)) as database:
            local = LocalLedger(home, database)
            local.ledger.open_team(home.team)
            return Team(self, home.team, local.first_administrator())

    def sql(self, query, values=None):
        with psycopg.connect(self.database_url, autocommit=True) as connection:
            cursor = connection.execute(query, values)
            return cursor.fetchall() if cursor.description else cursor.rowcount


@dataclass
class Team:
    """One team on a server, with its administrator's client."""

    server: Server
    name: str
    admin_token: str
    workers: list = field(default_factory=list)

    def __post_init__(self):
        self.admin = Client(self.server.url, self.admin_token)
        self._http = httpx2.Client(timeout=60, verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))

    def close(self):
        for worker in self.workers:
            if worker.process.poll() is None:
                worker.stop(signal.SIGKILL)
        self.admin.close()
        self._http.close()

    def token(self, *roles, permissions=None):
        """Returns the token of a new principal with those roles, or with just those permissions."""
        name = f"p{secrets.token_hex(4)}"
        if permissions is not None:
            roles = [self.admin.team.define_role(name, permissions).name]
        return self.admin.tokens.create(self.admin.team.add(name, roles).id).token

    def http(self, method, path, token=..., headers=None, base=None, **options):
        token = self.admin_token if token is ... else token
        headers = {**({"Authorization": f"Bearer {token}"} if token else {}), **(headers or {})}
        return self._http.request(method, (base or self.server.url) + path, headers=headers, **options)

    def host_token(self, signer=HOST, seconds=60):
        return host_token(signer, self.name, self.admin.log.keys().origin, int(time.time()) + seconds)

    def ingest(self, lines, token=..., **options):
        token = self.host_token() if token is ... else token
        body = b"".join(line + b"\n" for line in lines)
        return self.http("POST", "/ingest/v1/events", token, base=self.server.internal_url, content=body, **options)

    def host(self, signer=HOST, scope="developer"):
        self.admin.hosts.enrol(signer.public_key, scope)
        return HostClient(self.server.internal_url, self.name, signer)

    def stream(self, *rows, signer=HOST, **options):
        """Returns a sealed run's stream whose content is uploaded, but whose events are not appended."""
        with closing(self.host(signer)) as host:
            return Stream(team=self.name, signer=signer).sealed(*rows, **options).upload(host)

    def recorded(self, *rows, signer=HOST, **options):
        """Records a sealed run, and returns its stream."""
        stream = self.stream(*rows, signer=signer, **options)
        assert self.ingest(stream.lines, self.host_token(signer)).status_code == 200
        return stream

    def worker(self, name, *options):
        home = Path(name).resolve()
        self.admin.hosts.enrol(load_or_create_signer(home / "keys" / "host.pem").public_key, "managed")
        variables = {"EVALLEDGER_SERVER": self.server.url, "EVALLEDGER_TEAM": self.name}
        self.workers.append(Daemon(["worker", *options], home, **variables))
        return self.workers[-1]

    def register(self, config, reported=False):
        """Records a config.yaml as a restart of the server would. With `reported`, also saves a worker's report."""
        authority = Home(home=self.server.home, config=config).host_environment(personal=False)
        with closing(Database(self.server.database_url)) as database:
            record_config(LocalLedger(Home(home=self.server.home), database).ledger.writer(self.name), authority.config)
            if reported:
                reports.save(database, self.name, registered_reports(discover(authority, now()), authority))

    def size(self):
        """Returns the number of events in the team's log."""
        return int(self.admin.log.checkpoint().splitlines()[1])

    def until(self, run, condition):
        """Waits until the run's view meets the condition, and returns the view."""

        def matching_view():
            view = self.admin.runs.get(run)
            return view if condition(view) else None

        return eventually(matching_view)


def problem(response):
    """Asserts that the response is a problem document, and returns its status and code."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    document = response.json()
    assert (document["status"], bool(document["title"]), bool(document["detail"])) == (response.status_code, True, True)
    return response.status_code, document["code"]
