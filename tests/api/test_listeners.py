"""The limits on connections, against real listeners whose limits are short."""

import re
import resource
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, closing

import httpx2
import pytest

from evalledger._home import Home
from evalledger_api.web.limits import RateLimit
from evalledger_api.web.sockets import peer_of
from evalledger_host.remote.transport import LedgerRequest, Transport
from evalledger_kernel.archive import ArchiveMember, write_archive
from tests.conftest import new_database
from tests.support.cli import EVALLEDGER, eventually
from tests.support.paths import program
from tests.support.runner import RemoteRunner
from tests.support.server import Server, problem
from tests.support.sockets import answer, connect, exchange, head, send, until_closed
from tests.support.streams import pin
from tests.support.tls import write_certificate

pytestmark = pytest.mark.slow

LISTENERS = ["--only", "public", "--only", "internal"]
SHORT = ["--head-seconds", 1, "--stall-seconds", 1, "--idle-seconds", 1]
FEW = ["--max-connections", 12, "--max-uploads", 4, "--tokenless-rate-limit", 1]
PROBE, MIB = head("GET", "/healthz"), 1 << 20
ANOTHER_PEER = "127.0.0.2"
WORKFLOW = b"".join(write_archive([ArchiveMember.of("workflow.json", pin().data)]))


@pytest.fixture(scope="module")
def started(server, tmp_path_factory):
    """Starts a server on the module's database. They share a home, as the processes of one server do."""
    folder = tmp_path_factory.mktemp("listeners")
    with chdir(folder):
        write_certificate()
    with new_database(server) as url, ExitStack() as held:

        def start(*options, tls=False):
            secure = ["--tls-cert", folder / "cert.pem", "--tls-key", folder / "key.pem"] if tls else []
            running = Server(folder / "home", url, *options, *secure)
            held.callback(running.stop)
            return running

        yield start
    assert '"level": "error"' not in (folder / "home.log").read_text()


@pytest.fixture(scope="module")
def impatient(started):
    """A server whose timeouts are one second."""
    return started(*LISTENERS, *SHORT)


@pytest.fixture(scope="module")
def secure(started):
    """A server with TLS, short timeouts and few connections."""
    return started(*LISTENERS, *SHORT, "--max-connections", 12, tls=True)


@pytest.fixture(scope="module")
def small(started):
    """A server that takes few connections and uploads, and has long timeouts."""
    return started(*LISTENERS, *FEW, "--head-seconds", 600, "--stall-seconds", 600)


@pytest.fixture(scope="module")
def urls(started, impatient, secure):
    """One listener of each kind."""
    return [impatient.url, impatient.internal_url, secure.url, started("--only", "checkpointer", *SHORT).internal_url]


@pytest.fixture
def held():
    with ExitStack() as stack:
        yield stack.enter_context


def refusals(server, code):
    metrics = httpx2.get(f"{server.internal_url}/metrics", verify=False).text
    return sum(map(float, re.findall(rf'evalledger_refusals_total{{code="{code}".*}} (.*)', metrics)))


def check_heads(url, path, usual):
    padding = (32 << 10) - len(head("GET", path, X=""))
    assert exchange(url, head("GET", path, X="a" * padding)) == usual
    assert exchange(url, head("GET", path, **{f"X{number}": 1 for number in range(99)})) == usual
    for request in (
        head("GET", path, X="a" * (padding + 1)),
        head("GET", path, **{f"X{number}": 1 for number in range(100)}),
        head("GET", f"{path}?{'a' * 40_000}"),
        b"\r\n" * 20_000,
    ):
        assert exchange(url, request) == (431, "headers_too_large"), (url, request[:60])
    with connect(url) as connection:
        assert not send(connection, b"GET / HTTP/1.1\r\nX: ", *[b"a" * MIB] * 40)
    assert exchange(url, b"\0\0\0\r\n\r\n") == (400, "malformed")


def check_waiting(urls, held):
    silent, partial, idle = ([held(connect(url)) for url in urls] for _ in range(3))
    for connection in partial:
        connection.sendall(PROBE[:-2])
    for connection in idle:
        connection.sendall(PROBE)
        answer(connection)
    for connection in [*silent, *partial]:
        assert (answer(connection), until_closed(connection)) == ((408, "request_timeout"), b"")
    assert [until_closed(connection) for connection in idle] == [b""] * len(urls)


def trickle(connection, byte):
    """Sends ten bytes a second until there is an answer."""
    for _ in range(150):
        if select.select([connection], [], [], 0.1)[0]:
            return answer(connection)
        send(connection, byte)
    return None


def upload(server, token, length=MIB):
    """An upload that the server has begun to read, or its refusal."""
    connection = connect(server.url)
    connection.sendall(head("POST", "/api/v1/workflows", token, Content_Length=length, Expect="100-continue"))
    if connection.recv(25, socket.MSG_PEEK).startswith(b"HTTP/1.1 100"):
        connection.recv(25)
        return connection
    with connection:
        return answer(connection)


def test_a_head_that_is_too_large_is_refused_on_every_listener(urls, impatient):
    for url in urls:
        check_heads(url, "/healthz", (200, None))
    assert refusals(impatient, "headers_too_large") == 10


def test_silent_slow_and_idle_connections_are_closed_on_every_listener(urls, secure, impatient, held):
    no_handshake, half_a_handshake = (held(connect(secure.url, handshake=False)) for _ in range(2))
    half_a_handshake.sendall(b"\x16\x03\x01\x02\x00\x01")
    check_waiting(urls, held)
    assert (until_closed(no_handshake), until_closed(half_a_handshake)) == (b"", b"")
    second_request = held(connect(impatient.url))
    second_request.sendall(PROBE + b"GET /healthz HTTP/1.1\r\nX: ")
    assert (answer(second_request), trickle(second_request, b"a")) == ((200, None), (408, "request_timeout"))


def test_chunk_extensions_and_trailers_are_limited(impatient):
    with closing(impatient.new_team()) as team:
        start = head("POST", "/api/v1/workflows", team.admin_token, Transfer_Encoding="chunked")
        whole = b"%x;note=1\r\n%s\r\n0\r\n" % (len(WORKFLOW), WORKFLOW)
        assert exchange(impatient.url, start, whole, b"Checksum: 1\r\n\r\n") == (200, None)
        for body in (
            b"1;" + b"a" * 70_000,
            (b"1;" + b"a" * 1_000 + b"\r\nx\r\n") * 70,
            whole + b"X: " + b"a" * 70_000,
            whole + b"X: 1\r\n" * 101,
        ):
            assert exchange(impatient.url, start, body) == (431, "headers_too_large"), body[-20:]


def test_a_trailer_is_not_taken_for_a_header(impatient):
    with closing(impatient.new_team()) as team:
        smuggled = b"0\r\nAuthorization: Bearer %s\r\n\r\n" % team.admin_token.encode()
        assert exchange(impatient.url, head("GET", "/api/v1/runs", Transfer_Encoding="chunked") + smuggled)[0] == 401


def test_a_body_must_keep_coming_but_may_take_long(impatient, held):
    with closing(impatient.new_team()) as team:
        stalled, trickling = (held(upload(impatient, team.admin_token)) for _ in range(2))
        stalled.sendall(b"a" * 500_000)
        form = held(connect(impatient.url))
        form.sendall(
            head("POST", "/console/sign-in", Content_Length=9, Content_Type="application/x-www-form-urlencoded")
        )
        assert [trickle(trickling, b"a"), answer(stalled), answer(form)] == [(408, "request_timeout")] * 3
        archive = WORKFLOW.ljust(25 << 10, b"\0")
        slow = held(upload(impatient, team.admin_token, len(archive)))
        for start in range(0, len(archive), 1 << 10):
            slow.sendall(archive[start : start + (1 << 10)])
            time.sleep(0.1)
        assert answer(slow) == (200, None)


def test_a_refused_body_is_not_read_without_end(impatient, held):
    start = head("POST", "/api/v1/workflows", Content_Length=1 << 30)
    fast, slow = held(connect(impatient.url)), held(connect(impatient.url))
    assert not send(fast, start, *[b"a" * MIB] * 64)
    assert send(slow, start, b"a")
    assert (answer(fast), answer(slow), until_closed(slow)) == ((401, "unauthenticated"), (401, "unauthenticated"), b"")


def test_a_connection_can_be_reused_after_a_small_body_is_refused(impatient, held):
    brief = held(connect(impatient.url))
    brief.sendall(head("POST", "/api/v1/workflows", Content_Length=1))
    assert answer(brief)[0] == 401
    brief.sendall(b"a" + PROBE)
    assert answer(brief)[0] == 200


def test_a_client_is_told_not_to_reuse_a_connection_whose_body_will_not_be_read(impatient):
    with closing(impatient.new_team()) as team:
        for token, size, due in [(None, 5, (401, "close")), (None, 1, (401, None)), (team.admin_token, 5, (200, None))]:
            given = team.http("POST", "/api/v1/workflows", token, content=WORKFLOW.ljust(size * MIB, b"\0"))
            assert (given.status_code, given.headers.get("connection")) == due


def test_only_a_few_requests_may_wait_behind_another(impatient, held):
    few, many = held(connect(impatient.url)), held(connect(impatient.url))
    few.sendall(PROBE * 5)
    many.sendall(PROBE * 1_000)
    assert [until_closed(one).count(b"200 OK") for one in (many, few)] == [17, 5]


def test_an_answer_must_be_read_but_may_be_read_slowly(impatient, secure, held):
    asking = head("GET", "/openapi.json")
    size = len(httpx2.get(f"{impatient.url}/openapi.json").content)

    def read_slowly(server):
        with connect(server.url, receive_buffer=4096) as connection:
            connection.sendall(asking)
            received = 0
            while block := connection.recv(1 << 16):
                received += len(block)
                time.sleep(3 * len(block) / size)
            return received

    with ThreadPoolExecutor() as pool:
        assert min(pool.map(read_slowly, (impatient, secure))) > size
    unread = [held(connect(server.url, receive_buffer=4096)) for server in (impatient, secure)]
    for connection in unread:
        connection.sendall(asking)
    eventually(lambda: refusals(impatient, "response_not_read") == refusals(secure, "response_not_read") == 1)
    assert max(len(until_closed(connection)) for connection in unread) < size


def test_progress_and_long_requests_outlast_every_limit(impatient, held):
    with closing(impatient.new_team()) as team:
        stream, following = team.stream(), held(connect(impatient.url))
        team.ingest(stream.lines[:2])
        following.sendall(head("GET", f"/api/v1/runs/{stream.run}/progress", team.admin_token))
        with ThreadPoolExecutor() as pool:
            pool.submit(impatient.sql, "DO $$ BEGIN LOCK evalledger.content; PERFORM pg_sleep(3); END $$")
            eventually(lambda: impatient.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
            assert team.http("POST", "/api/v1/workflows", content=WORKFLOW).status_code == 200
        team.ingest(stream.lines)
        assert b'"succeeded"' in until_closed(following)


def test_a_peer_with_no_token_crowds_out_only_itself(small, held):
    with closing(small.new_team()) as team:
        honest, uploading = held(connect(small.url, ANOTHER_PEER)), held(upload(small, team.admin_token, len(WORKFLOW)))
        first = held(connect(small.url))
        first.sendall(PROBE + b"GET")
        assert answer(first) == (200, None)
        crowd = [held(connect(small.url)) for _ in range(40)]
        assert answer(first) == (503, "server_busy")
        assert exchange(small.url, head("GET", "/api/v1/runs", team.admin_token)) == (200, None)
        assert exchange(small.url, PROBE) == (200, None)
        honest.sendall(PROBE)
        uploading.sendall(WORKFLOW)
        assert (answer(honest), answer(uploading)) == ((200, None), (200, None))
        assert {until_closed(connection)[:12] for connection in crowd[:30]} <= {b"HTTP/1.1 503", b""}
        assert refusals(small, "server_busy") >= 30


def test_unfinished_handshakes_count_as_connections(started, held):
    server = started("--only", "checkpointer", "--max-connections", 4, "--head-seconds", 600, tls=True)
    crowd = [held(connect(server.internal_url, handshake=False)) for _ in range(20)]
    assert exchange(server.internal_url, PROBE) == (200, None)
    assert [until_closed(connection) for connection in crowd[:16]] == [b""] * 16


def test_a_full_server_answers_probes_and_has_clients_wait(small, held):
    with closing(small.new_team()) as team, ThreadPoolExecutor() as pool:
        busy = []
        other = held(closing(small.new_team()))
        for token in [team.admin_token, other.admin_token] * 6:
            busy.append(held(connect(small.url)))
            options = {"Content_Length": 9, "Content_Type": "application/json", "Expect": "100-continue"}
            busy[-1].sendall(head("POST", "/api/v1/principals", token, **options))
            assert busy[-1].recv(25).startswith(b"HTTP/1.1 100")
        assert exchange(small.url, PROBE) == (200, None)
        refused = team.http("GET", "/api/v1/runs")
        assert (problem(refused), refused.headers["Retry-After"]) == ((503, "server_busy"), "1")
        before, listing = refusals(small, "server_busy"), pool.submit(team.admin.runs.page)
        eventually(lambda: refusals(small, "server_busy") > before)
        busy[0].close()
        assert listing.result().items == []


def test_one_principals_streams_leave_half_of_the_connections_to_others(small, held):
    with closing(small.new_team()) as team, ThreadPoolExecutor() as pool:
        stream, token = team.stream(), team.token("admin")
        team.ingest(stream.lines[:2])
        following, statuses = [], []
        for _ in range(12):
            following.append(held(connect(small.url)))
            following[-1].sendall(head("GET", f"/api/v1/runs/{stream.run}/progress", token))
            statuses.append(int(following[-1].recv(12)[-3:]))
        assert statuses == [200] * 6 + [503] * 6
        assert b"half of the server's connections" in until_closed(following[-1])
        assert team.http("GET", "/api/v1/runs").status_code == 200

        transport, before = (
            held(closing(Transport(small.url, lambda: token, retry_seconds=0))),
            refusals(small, "server_busy"),
        )
        listing = pool.submit(transport.read, LedgerRequest("GET", "/api/v1/runs"))
        eventually(lambda: refusals(small, "server_busy") > before)
        following[0].close()
        assert stream.run.encode() in listing.result()


def test_uploads_are_limited_for_a_principal_a_team_and_the_server(small, held, tmp_path):
    first, second, third = (held(closing(small.new_team())) for _ in range(3))
    tokens = [first.admin_token, first.token("admin"), first.token("admin"), second.admin_token, second.token("admin")]
    ours = held(upload(small, tokens[0]))
    assert upload(small, tokens[0]) == (429, "too_many_uploads")
    held(upload(small, tokens[1]))
    assert upload(small, tokens[2]) == (429, "too_many_uploads")
    for token in tokens[3:]:
        held(upload(small, token))
    assert upload(small, third.admin_token) == (503, "server_busy")
    assert first.http("POST", "/api/v1/workflows", content=WORKFLOW).status_code == 200

    (tmp_path / "large.tar").write_bytes(WORKFLOW.ljust(40 * MIB, b"\0"))
    transport = held(closing(Transport(small.url, lambda: tokens[0], retry_seconds=0)))
    with ThreadPoolExecutor() as pool, ours:
        sending = pool.submit(
            transport.read, LedgerRequest("POST", "/api/v1/workflows", held((tmp_path / "large.tar").open("rb")))
        )
        eventually(lambda: refusals(small, "too_many_uploads") > 2)
        ours.close()
        assert pin().digest.encode() in sending.result()


def test_anonymous_callers_share_one_callers_quota_of_uploads(small, held):
    form = {"Content_Type": "application/x-www-form-urlencoded", "Expect": "100-continue"}
    large, first = head("POST", "/console/sign-in", Content_Length=MIB, **form), held(connect(small.url))
    first.sendall(large)
    assert first.recv(25).startswith(b"HTTP/1.1 100")
    assert exchange(small.url, large, source=ANOTHER_PEER)[0] == 429
    assert exchange(small.url, head("POST", "/console/sign-in", Content_Length=1, **form), b"a")[0] == 403


def test_requests_with_no_valid_token_are_limited_and_lock_nobody_out(started):
    server = started(*LISTENERS, "--tokenless-rate-limit", 1)
    with closing(server.new_team()) as team, httpx2.Client(base_url=server.url) as browser:

        def flood(path, token=None, base=None):
            return {team.http("GET", path, token, base=base).status_code for _ in range(30)}

        def sign_in(token):
            csrf = re.search(r'name="csrf" value="([^"]+)"', browser.get("/console/sign-in").text)[1]
            return browser.post("/console/sign-in", data={"csrf": csrf, "token": token}).status_code

        for path in ("/healthz", "/readyz", "/.well-known/evalledger"):
            assert flood(path) == {200}, path
        assert flood("/ingest/v1/audience?team=default", base=server.internal_url) == {200}
        assert (flood("/metrics"), flood("/absent"), flood("/console/runs")) == ({200, 429}, {404, 429}, {303, 429})
        assert flood("/ingest/v1/enrolment", "wrong", server.internal_url) == {401, 429}
        team.recorded()
        unused, logged = team.token("viewer"), server.log.count("\n")
        assert flood("/api/v1/runs", f"{unused[:-64]}{'0' * 64}") == {401, 429}
        assert 429 in flood("/api/v1/runs")
        assert server.log.count("\n") - logged < 40
        assert flood("/api/v1/runs", unused) == {200}
        assert exchange(server.url, head("GET", "/api/v1/runs"), source=ANOTHER_PEER) == (401, "unauthenticated")
        assert {sign_in("wrong") for _ in range(15)} == {401, 429}
        assert (sign_in(team.admin_token), browser.get("/console/runs").status_code) == (303, 200)
        assert refusals(server, "rate_limited") > 50


def test_connections_fit_the_limit_on_open_files(started, held, monkeypatch):
    monkeypatch.setattr("tests.support.server.EVALLEDGER", [program("prlimit"), "--nofile=100:200", *EVALLEDGER])
    server = started(*LISTENERS, "--head-seconds", 600)
    assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE) == (200, 200)
    assert "room for only 25 connections" in server.log
    for url in (server.url, server.internal_url):
        for _ in range(220):
            held(connect(url))
    with closing(server.new_team()) as team:
        assert team.admin.runs.get(team.recorded().run).sealed


def test_a_remote_runner_has_the_same_limits(tmp_path, sandbox, held):
    runner = RemoteRunner(Home(home=tmp_path / "host"), None, *SHORT, *FEW)
    try:
        check_heads(runner.url, "/", (404, "not_found"))
        check_waiting([runner.url], held)
        unsigned = head("POST", "/runner/v1/attempts")
        assert {exchange(runner.url, unsigned)[0] for _ in range(30)} == {403, 429}
    finally:
        assert (runner.stop(), "Traceback" in runner.log) == (0, False)


def test_an_ipv6_network_is_one_peer():
    assert peer_of("2001:db8::1") == peer_of("2001:db8::2%eth0") != peer_of("2001:db8:0:1::1")
    assert peer_of("::ffff:192.0.2.1") == peer_of("192.0.2.1") != peer_of("::ffff:192.0.2.2")


def test_a_rate_limit_forgets_only_those_whose_bucket_is_full_again():
    now = [0.0]
    limit = RateLimit(0.1, lambda: now[0])
    for number in range(10_000):
        now[0] += 0.1
        assert limit.take("kind", str(number))
        assert not limit.take("kind", str(max(number - 50, 0)))
    assert len(limit._full_at) < 2_000
