"""What every route has in common."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest

from evalledger_api.web.limits import RateLimit
from evalledger_kernel.archive import ArchiveMember, archive_name, write_archive
from evalledger_kernel.canonical import digest
from evalledger_kernel.paging import all_items
from evalledger_schemas.errors import UnavailableError
from tests.support.paths import write
from tests.support.server import problem
from tests.support.streams import pin, rows

JSON = {"Content-Type": "application/json"}


def tar(files):
    return b"".join(write_archive(ArchiveMember.of(*item) for item in files.items()))


@pytest.mark.parametrize(
    ("body", "refusal"),
    [
        (b"", (400, "malformed")),
        (b"{", (400, "malformed")),
        (b"\xff\xfe", (400, "malformed")),
        (b'{"name": "a", "name": "b", "roles": []}', (400, "malformed")),
        (b'{"name": "a\\u0000", "roles": []}', (400, "malformed")),
        (b'{"name": "\\ud800", "roles": []}', (400, "malformed")),
        (b'{"name": NaN, "roles": []}', (400, "malformed")),
        (b'{"name": "a", "roles": [], "admin": true}', (400, "invalid_request")),
        (b'{"name": "a b", "roles": []}', (400, "invalid_request")),
        (b'{"name": "a", "roles": [], "kind": "agent"}', (400, "invalid_request")),
        (b'{"name": "a", "roles": ["absent"]}', (404, "role_not_found")),
        (b'{"name": "ADMIN", "roles": []}', (409, "already_exists")),
        (b"[" * 32 + b"]" * 32, (400, "invalid_request")),
        (b"[" * 33 + b"]" * 33, (400, "malformed")),
        (b" " * 65_534 + b"[]", (400, "invalid_request")),
        (b" " * 65_535 + b"[]", (413, "too_large")),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_body_gets_a_problem_and_changes_nothing(team, body, refusal):
    size = team.size()
    assert problem(team.http("POST", "/api/v1/principals", headers=JSON, content=body)) == refusal
    assert team.size() == size


def test_other_mistakes_get_problems_too(team):
    body = b'\xef\xbb\xbf{"name": "a", "roles": []}\r\n'
    assert problem(team.http("POST", "/api/v1/principals", content=body)) == (415, "unsupported_media_type")
    zipped = JSON | {"Content-Encoding": "gzip"}
    assert problem(team.http("POST", "/api/v1/principals", headers=zipped, content=body))[0] == 415
    assert team.http("POST", "/api/v1/principals", headers=JSON, content=body).status_code == 201
    assert problem(team.http("DELETE", "/api/v1/runs")) == (405, "method_not_allowed")
    for query in ("limit=0", "limit=1001", "cursor=x", "cursor=1%0A", "position=-1", f"position={10**30}"):
        assert problem(team.http("GET", f"/api/v1/runs?{query}")) == (400, "invalid_request"), query
    for reference in ("%00", "%ff", "%25", "';--"):
        assert problem(team.http("GET", f"/api/v1/runs/{reference}")) == (404, "run_not_found")


@pytest.mark.parametrize(
    "paths", [["../x"], ["/x"], ["a//b"], ["."], [""], ["a", "a"], ["a", "a.b", "a/b"], ["x" * 256], ["a/" * 101 + "b"]]
)
def test_a_suite_whose_files_would_not_stay_in_its_folder_is_refused(team, paths):
    document = json.loads(pin().data)
    document["suite"]["files"] = [{"path": path, "executable": False, "digest": digest(b"")} for path in paths]
    archive = tar({"workflow.json": json.dumps(document).encode(), archive_name("files", digest(b"")): b""})
    assert problem(team.http("POST", "/api/v1/workflows", content=archive)) == (400, "invalid_workflow")
    assert team.server.sql("SELECT 1 FROM evalledger.content WHERE team = %s", [team.name]) == []


def test_a_suite_runs_only_once_all_its_files_have_come_unaltered(team):
    document = json.loads(pin().data)
    document["suite"]["files"] = [{"path": "task.py", "executable": False, "digest": digest(b"task")}]
    workflow, file = {"workflow.json": json.dumps(document, indent=4).encode()}, archive_name("files", digest(b"task"))

    def upload(files):
        return team.http("POST", "/api/v1/workflows", content=tar(workflow | files))

    resolved = upload({}).json()
    request = {"workflow": resolved["workflow"], "name": "suite"}
    assert resolved["missing"] == [digest(b"task")]
    assert problem(team.http("POST", "/api/v1/runs", json=request)) == (400, "suite_incomplete")
    assert problem(upload({file: b"other"})) == (400, "artifact_altered")
    assert problem(upload({archive_name("files", digest(b"x")): b"x"})) == (400, "invalid_workflow")
    assert upload({file: b"task"}).json()["missing"] == []
    assert team.http("POST", "/api/v1/runs", json=request).status_code == 202
    assert problem(team.http("GET", f"/api/v1/log/workflows/{digest(b'task')}"))[0] == 404


@pytest.mark.slow
def test_every_list_pages_by_cursor_to_the_same_items(team):
    runs = [team.recorded(rows(*"PFEUPFP")).run for _ in range(3)]
    team.token("viewer")
    team.admin.runs.erase(runs[0])
    team.admin.hosts.rotate(team.admin.hosts.page().items[0].key_id, "11qYAYKxCrfVS/7TyWQHOg7hcvPapiMlrwIaaPcHURo=")
    client = team.admin
    for fetch, arguments, count in (
        (client.runs.page, [], 3),
        (client.runs.rows, [runs[1]], 7),
        (client.runs.artifacts, [runs[1]], 1),
        (client.runs.events, [runs[0]], 11),
        (client.log.entries, [], team.size()),
        (client.team.principals, [], 2),
        (client.team.roles, [], 7),
        (client.tokens.page, [], 2),
        (client.hosts.page, [], 2),
    ):
        whole = fetch(*arguments)
        assert (len(whole.items), whole.next) == (count, None)
        assert [list(all_items(fetch, *arguments, limit=limit)) for limit in (1, 2, count)] == [whole.items] * 3
    assert [view.run_id for view in client.runs.page().items] == runs[::-1]


def test_a_creating_call_is_made_once_for_each_idempotency_key(team):
    team.http("POST", "/api/v1/workflows", content=tar({"workflow.json": pin().data}))
    closed = team.recorded().run
    for path, body, other in (
        ("runs", {"workflow": pin().digest, "name": "a"}, {"name": "b"}),
        ("principals", {"name": "a", "roles": []}, {"name": "b"}),
        ("tokens", {"principal": "a"}, {"principal": "admin"}),
        ("log/keys/rotate", {"role": "control"}, None),
        (f"runs/{closed}/retry", None, None),
    ):

        def create(body, key=path, path=path):
            return team.http("POST", f"/api/v1/{path}", headers={"Idempotency-Key": key}, json=body)

        size = team.size()
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(create, [body] * 4))
        assert ({answer.is_success for answer in answers}, team.size()) == ({True}, size + 1), path
        assert len({json.dumps(answer.json() | {"repeated": None}) for answer in answers}) == 1, path
        assert {answer.headers["Ledger-Position"] for answer in answers} == {str(size + 1)}
        if other:
            assert (problem(create(body | other)), team.size()) == ((409, "idempotency_mismatch"), size + 1)
            assert (create(body | other, "another").is_success, team.size()) == (True, size + 2)


def test_a_read_can_wait_for_a_writes_position(team):
    stream = team.stream(rows(*"P" * 400), chunk=1)
    position = team.ingest(stream.lines).json()["receipts"][-1]["position"]
    view = team.admin.runs.get(stream.run, position=position)
    assert (view.sealed, view.position) == (True, position)
    assert problem(team.http("GET", f"/api/v1/runs?position={position + 1}")) == (400, "position_not_reached")


def test_progress_comes_as_server_sent_events_until_the_run_closes_or_the_token_ends(team):
    stream, token = team.stream(), team.token("viewer")
    team.ingest(stream.lines[:2])

    def follow(token):
        path = f"{team.server.url}/api/v1/runs/{stream.run}/progress"
        with httpx2.stream("GET", path, headers={"Authorization": f"Bearer {token}"}, timeout=60) as response:
            yield from ((event.event, event.json()["status"]) for event in httpx2.EventSource(response))

    ours, theirs = follow(team.admin_token), follow(token)
    assert next(ours) == next(theirs) == ("run", "running")
    team.admin.tokens.revoke(token.split("_")[-2])
    assert list(theirs) == []
    team.ingest(stream.lines)
    assert list(ours) == [("run", "succeeded")]


def test_a_rate_limit_allows_a_burst_and_then_its_rate_to_each_caller():
    now = [0.0]
    limit = RateLimit(2, lambda: now[0])

    def allowed(caller):
        for count in range(100):
            try:
                limit.require("team", caller)
            except UnavailableError:
                return count
        return None

    assert (allowed("a"), allowed("a"), allowed("b")) == (20, 0, 20)
    now[0] += 1.5
    assert allowed("a") == 3
    now[0] += 1_000
    assert allowed("a") == 20


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(team):
    """It reuses the ids that it is shown, so the routes that could end its token, or never end, get a run apart."""
    team.recorded()
    write(
        "hooks.py",
        "import schemathesis\nfor kind in ('x-tar', 'x-protobuf'):\n"
        "    schemathesis.serializer.alias(f'application/{kind}', 'application/octet-stream')",
    )
    token, checks = team.token("admin"), "not_a_server_error,content_type_conformance,response_schema_conformance"
    for choice in ("--exclude-operation-id-regex", "--include-operation-id-regex"):
        done = subprocess.run(
            [
                Path(sys.executable).with_name("schemathesis"), "run", f"{team.server.url}/openapi.json",
                "--header", f"Authorization: Bearer {token}", "--seed", "1", "--max-examples", "5",
                "--phases", "coverage,fuzzing", "--generation-database", "none", "--checks", checks,
                choice, "grant_roles|remove_principal|revoke_token|follow_run",
            ],
            env=os.environ | {"SCHEMATHESIS_HOOKS": "hooks.py"},
            capture_output=True,
            text=True,
        )  # fmt: skip
        assert done.returncode == 0, done.stdout
        assert team.http("GET", "/api/v1/tokens", token).is_success
