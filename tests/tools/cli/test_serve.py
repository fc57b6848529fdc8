"""Operating a server: starting, stopping, restarting, TLS, and its parts alone."""

import json
import select
import signal
import socket
import stat
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from evalledger_host.remote.client import HostClient
from evalledger_ingestion.embedded.server import embedded_postgres
from tests.support.cli import eventually, finish, processes_naming, start
from tests.support.paths import DATASET, MIXED
from tests.support.server import WITHOUT_A_WORKER, Server, problem
from tests.support.streams import HOST
from tests.support.suites import shell
from tests.support.tls import write_certificate

pytestmark = pytest.mark.slow


def test_out_of_the_box_it_serves_on_loopback_runs_a_suite_and_drains(serve, sandbox):
    server = serve(None)
    with closing(server.first_team()) as team:
        assert {urlsplit(url).hostname for url in (server.url, server.internal_url)} == {"127.0.0.1"}
        assert stat.S_IMODE(Path(server.data["tokenFile"]).stat().st_mode) == 0o600
        (second_process,) = [
            child for child in psutil.Process(server.process.pid).children() if "worker" in child.cmdline()
        ]
        second_process.kill()
        assert team.admin.wait(team.admin.submit(DATASET).run_id).gate.verdict == "pass"
        for base in (server.url, server.internal_url):
            assert [team.http("GET", path, None, base=base).text for path in ("/healthz", "/readyz")] == ["ok\n"] * 2
        assert 'route="request_run",status="202"} 1.0' in team.http("GET", "/metrics", None).text

        body = b'{"name": "late", "roles": []}'
        with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=60) as connection:
            lines = ["POST /api/v1/principals HTTP/1.1", "Host: x", f"Authorization: Bearer {team.admin_token}"]
            lines += ["Content-Type: application/json", "Expect: 100-continue", f"Content-Length: {len(body)}", "", ""]
            connection.sendall("\r\n".join(lines).encode())
            assert connection.recv(4096).startswith(b"HTTP/1.1 100")
            server.process.terminate()
            eventually(lambda: is_closed(server.url))
            connection.sendall(body)
            assert connection.recv(4096).startswith(b"HTTP/1.1 201")
    assert (server.process.wait(60), server.process.stdout.read(), processes_naming(server.home)) == (0, b"", [])
    assert [json.loads(line)["event"] for line in server.log.splitlines()][-1] == "stopped"


def is_closed(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) != 0


def test_an_external_database_must_be_migrated_first(cli, sql):
    answer = finish(start("serve", "--port", 0, "--internal-port", 0))
    assert (answer.exit, answer.error["code"]) == (6, "migration_needed")
    assert sql("SELECT 1 FROM pg_namespace WHERE nspname = 'evalledger'").fetchall() == []
    assert [cli("migrate").data["applied"] for _ in range(2)] == [[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11], []]


def test_a_taken_port_is_named(cli):
    cli("migrate")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert finish(start("serve", "--port", taken.getsockname()[1])).error["code"] == "address_unavailable"


def test_a_worker_and_a_waiting_client_outlast_a_killed_server(database_url, serve, sandbox):
    server = serve(database_url, *WITHOUT_A_WORKER, "--lease-seconds", "3")
    with closing(server.first_team()) as team:
        worker = team.worker("worker")
        client = start(
            "run", shell("sleep 0.3"), "--managed", EVALLEDGER_SERVER=server.url, EVALLEDGER_TOKEN=team.admin_token
        )
        eventually(lambda: processes_naming(worker.home / "work"))
        server.stop(signal.SIGKILL)
        eventually(lambda: not processes_naming(worker.home / "work"))
        server.start_again()
        answer = finish(client)
        assert (answer.exit, answer.data["attempts"], answer.data["counts"]["passed"]) == (0, 1, 4)


def test_a_batch_whose_acknowledgement_was_lost_is_sent_again_and_kept_once(team):
    stream, size, cut = team.stream(), team.size(), []

    def relay(listener):
        with suppress(OSError):
            while True:
                near, _ = listener.accept()
                with near, socket.create_connection(("127.0.0.1", urlsplit(team.server.internal_url).port)) as far:
                    is_append = False
                    while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                        is_append = is_append or data.startswith(b"POST")
                        if source is far and is_append and not cut:
                            cut.append(team.size())
                            break
                        (far if source is near else near).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=[listener], daemon=True).start()
        with closing(HostClient(f"http://127.0.0.1:{listener.getsockname()[1]}", team.name, HOST)) as host:
            host.append(stream.lines)
        listener.shutdown(socket.SHUT_RDWR)
    assert (cut, team.size()) == ([size + 8], size + 8)


def test_each_part_runs_alone_on_postgresql_15_and_rides_out_a_lost_database(tmp_path):
    if not (programs := Path("/usr/lib/postgresql/15/bin")).exists():
        pytest.skip("needs Debian's postgresql-15")
    with embedded_postgres(tmp_path / "external", programs) as url, ExitStack() as held:

        def part(*options):
            server = Server(tmp_path / "served", url, "--only", *options)
            held.callback(server.stop)
            return server

        internal = part("internal")
        public = part("public", "--internal-url", internal.internal_url, "--rate-limit", "2", "--max-upload-mb", "1")
        assert (internal.url, public.internal_url) == (None, None)
        team = held.enter_context(closing(public.first_team()))
        public.internal_url = team.http("GET", "/.well-known/evalledger", None).json()["ingestUrl"]
        team.recorded()
        progress = (
            "SELECT (SELECT max(notification_id) FROM evalledger.view_cursors), "
            "(SELECT size FROM evalledger.checkpoints)"
        )
        assert public.sql(progress) == [(None, None)]
        projector = part("projector")
        eventually(lambda: public.sql(progress) == [(13, None)])
        assert problem(team.http("POST", "/ingest/v1/events", base=projector.internal_url)) == (404, "not_found")

        assert problem(team.http("POST", "/api/v1/bundles", content=bytes(1 << 20)))[1] == "artifact_missing"
        assert problem(team.http("POST", "/api/v1/bundles", content=bytes((1 << 20) + 1))) == (413, "too_large")
        limited = eventually(lambda: (answer := team.http("GET", "/api/v1/me")).status_code != 200 and answer)
        assert (problem(limited), limited.headers["Retry-After"]) == ((429, "rate_limited"), "1")
        public.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND datid > 0")
        assert team.admin.runs.get("latest").sealed


def test_both_listeners_serve_tls_and_a_client_checks_the_certificate(embedded, database_url, serve, monkeypatch):
    write_certificate()
    server = serve(database_url, "--tls-cert", "cert.pem", "--tls-key", "key.pem")
    monkeypatch.setenv("EVALLEDGER_SERVER", server.url)
    monkeypatch.setenv("EVALLEDGER_TOKEN", Path(server.data["tokenFile"]).read_text())
    refused = embedded("runs")
    assert (refused.exit, "certificate" in refused.error["message"]) == (6, True)
    monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
    embedded("host", "enrol", embedded("host", "key").data["file"])
    assert (embedded("import", MIXED).data["managed"], server.internal_url[:6]) == (False, "https:")
