"""The internal listener takes events only from enrolled hosts, and within its limits."""

import io
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import jwt
import pytest

from evalledger_host.keyfiles import load_or_create_signer
from evalledger_host.remote.client import host_token
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import run_owner
from evalledger_kernel.events.envelope import EventAuthor, read_admitted
from evalledger_schemas.api import ClaimRequest
from evalledger_schemas.control import HostEnrolled
from evalledger_schemas.errors import LedgerError
from tests.support.server import problem
from tests.support.streams import BREAKAGES, HOST, OTHER_HOST, TIME, Stream, altered, payload_of, resign, rows

REFUSALS = {
    "too_large", "malformed", "unsupported_protocol", "unauthenticated", "unknown_key", "key_inactive",
    "bad_signature", "wrong_team", "wrong_host", "wrong_workflow", "wrong_run", "sequence_gap", "broken_chain",
    "conflict", "illegal_transition", "artifact_missing", "decision_mismatch",
}  # fmt: skip


def logged(team, run):
    return [entry.line.encode() for entry in team.admin.runs.events(run, limit=1000).items]


def test_every_refusal_has_its_code_and_line_and_changes_nothing(team):
    stream, seen = team.stream(), set()
    first, second, third, *rest = stream.lines

    def refuses(code, line, lines, token=...):
        size, answer = team.size(), team.ingest(lines, token)
        assert (problem(answer)[1], answer.json()["line"], team.size()) == (code, line, size)
        assert 400 <= answer.status_code < 500
        seen.add(code)

    for code, breakage in BREAKAGES.items():
        refuses(code, 3, [first, second, breakage(third), *rest])
    lie = altered(stream.lines[-2], data=payload_of(stream.lines[-2])["data"] | {"verdict": "pass", "reasons": []})
    refuses("decision_mismatch", 7, [*stream.lines[:-2], lie])
    refuses("unauthenticated", None, stream.lines, None)
    team.admin.hosts.enrol(OTHER_HOST.public_key, "developer")
    refuses("wrong_host", 1, stream.lines, team.host_token(OTHER_HOST))
    team.admin.hosts.retire(OTHER_HOST.key_id)
    refuses("key_inactive", None, stream.lines, team.host_token(OTHER_HOST))
    assert seen == REFUSALS
    assert [receipt["seq"] for receipt in team.ingest(stream.lines).json()["receipts"]] == list(range(1, 9))


def test_concurrent_duplicates_and_conflicts_leave_one_history(team):
    for _ in range(4):
        stream, token = team.stream(), team.host_token()
        rival = resign([payload_of(line) | {"time": "2025-01-01T00:00:00Z"} for line in stream.lines])
        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(team.ingest, [stream.lines, rival] * 4, [token] * 8))
        kept = logged(team, stream.run)
        winners, losers = (answers[0::2], answers[1::2]) if kept == stream.lines else (answers[1::2], answers[0::2])
        assert kept in (stream.lines, rival)
        assert [answer.json() for answer in winners] == [team.ingest(kept).json()] * 4
        assert list(map(problem, losers)) == [(409, "conflict")] * 4


def test_only_a_short_lived_token_of_the_hosts_own_key_for_this_ledger_is_taken(team, shared_server):
    lines, origin, soon = team.stream().lines, team.admin.log.keys().origin, int(time.time()) + 60
    with closing(shared_server.new_team()) as other:
        other.admin.hosts.enrol(HOST.public_key, "developer")
        others_origin = other.admin.log.keys().origin
        assert problem(team.ingest(lines, other.host_token()))[1] == "wrong_team"
    good = team.host_token()
    claims = jwt.decode(good, options={"verify_signature": False})
    forged = host_token(OTHER_HOST, team.name, origin, soon).rpartition(".")[2]
    for token in (
        team.admin_token,
        team.host_token(seconds=-120),
        team.host_token(seconds=3_600),
        host_token(HOST, team.name, others_origin, soon),
        f"{good.rpartition('.')[0]}.{forged}",
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, HOST.public_key, "HS256"),
        "a.b.c",
    ):
        assert problem(team.ingest(lines, token)) == (401, "unauthenticated")
    for team_name in (team.name, "no-such-team"):
        assert problem(team.ingest(lines, host_token(OTHER_HOST, team_name, origin, soon)))[1] == "unknown_key"
    assert team.ingest(lines, good).status_code == 200


def test_no_client_credential_appends_and_the_public_api_takes_no_events(team):
    stream, size = team.stream(), team.size()
    body = b"\n".join(stream.lines)
    for method in ("POST", "PUT", "PATCH", "DELETE"):
        for path in ("/ingest/v1/events", "/api/v1/events", f"/api/v1/runs/{stream.run}/attempts"):
            for token in (team.admin_token, team.host_token(), None):
                assert problem(team.http(method, path, token, content=body)) == (404, "not_found")
    assert problem(team.ingest(stream.lines, team.admin_token)) == (401, "unauthenticated")
    assert team.size() == size


def test_a_host_cannot_read_the_public_api(team):
    team.admin.hosts.enrol(HOST.public_key, "developer")
    assert problem(team.http("GET", "/api/v1/runs", team.host_token())) == (401, "unauthenticated")
    assert problem(team.http("GET", "/api/v1/runs", base=team.server.internal_url)) == (404, "not_found")


def test_a_host_cannot_pass_on_even_a_true_control_event(team):
    team.admin.hosts.enrol(HOST.public_key, "developer")
    head = read_admitted(team.admin.log.trust().keys[-1].encode()).head
    enrolment = HostEnrolled(public_key=OTHER_HOST.public_key, scope="managed")
    for signer in (HOST, load_or_create_signer(team.server.home / "keys" / f"control-{team.name}.pem")):
        line = EventAuthor(signer, team.name, "control/keys").sign(enrolment, head, TIME).line
        assert problem(team.ingest([line]))[1] == "wrong_host"


def test_a_batch_may_reach_its_limits_and_not_pass_them(team):
    first = team.stream().lines[0]
    assert len(team.ingest([first] * 1_000).json()["receipts"]) == 1_000
    past = team.ingest([first] * 1_001)
    assert (problem(past), past.json()["line"]) == ((413, "too_large"), 1_001)
    assert problem(team.ingest([b"x" * 65_535] * 128)) == (400, "malformed")
    assert problem(team.ingest([b"x" * 65_535] * 128 + [b""])) == (413, "too_large")
    assert problem(team.ingest([])) == (400, "malformed")


@pytest.mark.parametrize("framing", ["Content-Length: 99999999999", "Transfer-Encoding: chunked"])
def test_an_oversized_body_is_refused_before_it_has_all_been_sent(team, framing):
    team.admin.hosts.enrol(HOST.public_key, "developer")
    with socket.create_connection(("127.0.0.1", urlsplit(team.server.internal_url).port), timeout=30) as connection:
        lines = ["POST /ingest/v1/events HTTP/1.1", "Host: x", f"Authorization: Bearer {team.host_token()}", framing]
        head = "\r\n".join([*lines, "", ""])
        connection.sendall(head.encode() + (b"100000\r\n%b\r\n" % bytes(1 << 20)) * 9 * ("chunked" in framing))
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_the_client_splits_a_long_stream_into_batches(team):
    stream = team.stream(rows(*"P" * 1_100), chunk=1)
    with closing(team.host()) as host:
        host.append(stream.lines)
    assert team.admin.runs.get(stream.run).counts.passed == 1_100


def refusal(act):
    with pytest.raises(LedgerError) as raised:
        act()
    return raised.value.code


def test_a_host_cannot_reach_another_hosts_run(team):
    stream = team.stream()
    team.ingest(stream.lines[:2])
    with closing(team.host(OTHER_HOST, "managed")) as other:
        assert refusal(lambda: other.put(run_owner(stream.run), [b"x"])) == "wrong_host"
        for read in (other.events, other.suite, lambda run: other.content(run, digest(b"an answer"))):
            assert refusal(lambda read=read: list(read(stream.run))) == "wrong_host"
        assert not other.renew(stream.run, "0" * 32).held


def test_a_developers_host_cannot_claim_a_run(team):
    with closing(team.host()) as host:
        assert refusal(lambda: host.claim(ClaimRequest(lease="0" * 32, can_execute=True))) == "wrong_host"


def test_a_sealed_run_takes_no_more_content(team):
    stream = team.recorded()
    with closing(team.host()) as host:
        assert refusal(lambda: host.put(run_owner(stream.run), [b"x"])) == "illegal_transition"


def test_a_file_that_does_not_match_its_digest_is_refused(team):
    with closing(team.host()) as host:
        owner, file = run_owner(Stream().run), io.BytesIO(b"a file")
        assert refusal(lambda: host.put_file(owner, digest(b"other"), file)) == "artifact_altered"


def test_asking_for_an_audience_does_not_tell_whether_a_team_exists(team):
    def ask(name):
        return team.http("GET", f"/ingest/v1/audience?team={name}", None, base=team.server.internal_url)

    assert json.loads(ask(team.name).text)["audience"] == team.admin.log.keys().origin
    assert (ask("absent").text, len(ask("absent").text)) == (ask("absent").text, len(ask(team.name).text))


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        ("POST", "/reports", (400, "malformed")),
        ("GET", f"/work/control/{'0' * 32}", (400, "invalid_request")),
        ("GET", "/work/pass/short/rows?start=0", (400, "invalid_request")),
        ("GET", f"/work/pass/{'0' * 32}/rows?start=-1", (400, "invalid_request")),
        ("GET", f"/work/pass/{'0' * 32}/rows?start=0", (422, "wrong_host")),
    ],
)
def test_a_hosts_request_is_checked_against_its_declaration(team, method, path, expected):
    team.admin.hosts.enrol(HOST.public_key, "managed")
    answer = team.http(method, f"/ingest/v1{path}", team.host_token(), base=team.server.internal_url, content=b"[")
    assert problem(answer) == expected
