"""A remote runner in a second process. What passes between it and its host is tampered with on loopback."""

import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import pytest

from evalledger_host.keyfiles import public_pem
from evalledger_host.remote_runner.protocol import MESSAGE_HEADER, PATH
from evalledger_host.workflows.resolution import resolve_workflow
from evalledger_kernel.archive import ArchiveMember, archive_name, write_archive
from evalledger_kernel.canonical import canonical
from evalledger_kernel.events.envelope import wrap
from evalledger_kernel.remote import REQUEST_TYPE, RESPONSE_TYPE, sign_message
from evalledger_schemas.remote import AttemptRequest
from tests.support.cli import eventually, processes_naming
from tests.support.paths import REPOSITORY, write
from tests.support.records import event_bodies, exit_status_cause
from tests.support.runner import RemoteRunner
from tests.support.sockets import answer, connect, head
from tests.support.streams import HOST, OTHER_HOST, payload_of
from tests.support.suites import shell
from tests.support.tls import write_certificate

pytestmark = pytest.mark.slow

FAR = {"remote": "far"}


@pytest.fixture
def far(home, sandbox):
    other = write("other.pub.pem", public_pem(OTHER_HOST.public_key)).resolve()
    runner = RemoteRunner(home, teams={"other": {"hosts": [str(other)]}})
    yield runner
    assert (runner.stop(), "Traceback" in runner.log) == (0, False)


def test_the_example_runs_on_a_second_process_and_verifies(sandbox):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        [REPOSITORY / "examples/remote/try.sh"], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert (done.returncode, "VERIFIED" in done.stdout, "2 passed" in done.stdout) == (0, True, True), done


def test_a_worker_uses_a_runner_over_tls_that_holds_no_host_key(cli, home, sandbox, monkeypatch):
    write_certificate()
    monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
    assert exit_status_cause(cli("run", shell("", runner=FAR), "--managed"))[1:] == (
        "unsupported",
        "runner_not_registered",
    )
    (worker,) = (host["publicKey"] for host in cli("host", "list").data["hosts"] if host["scope"] == "managed")
    hosts = {"default": {"hosts": [str(write("worker.pem", public_pem(worker)).resolve())]}}
    runner = RemoteRunner(home, None, "--tls-cert", "cert.pem", "--tls-key", "key.pem", teams=hosts)
    try:
        answer = cli("run", "suite", "--managed", "--out", "bundle")
        assert exit_status_cause(cli("run", "suite"))[1:] == ("unsupported", "runner_refused")
    finally:
        runner.stop()
    assert (answer.exit, answer.data["remoteRunner"], runner.url[:6]) == (0, runner.data["keyId"], "https:")
    assert (len(event_bodies("runner.answered")), cli("verify", "bundle").exit, cli("audit").exit) == (1, 0, 0)
    assert sorted(path.name for path in runner.home.glob("keys/*")) == ["runner.pem", "runner.pub.pem"]
    monkeypatch.setattr("evalledger_host.remote_runner.client._FIRST_CONTACT_SECONDS", 0)
    assert exit_status_cause(cli("run", "suite")) == (3, "runner_error", "runner_unreachable")


class Caller:
    """A host, with its key, that can also lie."""

    def __init__(self, runner, home, script):
        self.runner, self.signer = runner, home.host_signer()
        self.workflow = resolve_workflow(shell(script, cases=1), None, []).pinned
        files = [
            ArchiveMember.of(archive_name("files", one.digest), Path("suite", one.path).read_bytes())
            for one in self.workflow.files
        ]
        self.suite = b"".join(write_archive([ArchiveMember.of("workflow.json", self.workflow.data), *files]))
        self.ids = {"run": secrets.token_hex(16), "idempotency_key": secrets.token_hex(16)}

    def message(self, signer=None, **changes):
        fields = {
            "team": "default", "runner": self.runner.data["keyId"], "attempt": 1, "workflow": self.workflow.digest,
            "nonce": secrets.token_hex(16), "expires": int(time.time()) + 60, "cancel": False, **self.ids,
        }  # fmt: skip
        return sign_message(signer or self.signer, AttemptRequest(**fields | changes))

    def send(self, line=None, body=None):
        headers = {MESSAGE_HEADER: (line or self.message()).decode()}
        return httpx2.post(self.runner.url + PATH, headers=headers, content=body or self.suite, verify=False)

    def result(self):
        return eventually(lambda: self.send().content)


def test_each_altered_expired_or_cross_team_request_is_refused(far, home):
    caller = Caller(far, home, "date +%s%N")
    honest, now = caller.message(), int(time.time())
    other_bytes = wrap(caller.signer, canonical(payload_of(honest) | {"attempt": 2}), REQUEST_TYPE)
    refused = {
        "bad_signature": other_bytes[:-95] + honest[-95:],
        "malformed": honest[:-1],
        "unknown_key": caller.message(HOST),
        "unsupported_protocol": wrap(caller.signer, canonical(payload_of(honest)), RESPONSE_TYPE),
        "expired": caller.message(expires=now - 1),
        "expired, as it would never": caller.message(expires=now + 3_600),
        "wrong_team": caller.message(team="other"),
        "wrong_team, by that team's host": caller.message(OTHER_HOST),
        "wrong_runner": caller.message(runner=HOST.key_id),
    }
    assert [caller.send(line).json()["code"] for line in refused.values()] == [code.split(",")[0] for code in refused]
    assert ("Attempt" in far.log, caller.send(honest).status_code) == (False, 200)


def test_an_attempt_runs_only_once_even_across_a_restart(far, home):
    caller = Caller(far, home, "date +%s%N")
    honest = caller.message()
    caller.send(honest)
    first = caller.result()
    assert far.stop() == 0
    far.start("runner", "serve", "--port", urlsplit(far.url).port)
    assert (caller.send(honest).json()["code"], caller.result(), far.log.count("Attempt")) == ("replayed", first, 1)
    for change in ({"idempotency_key": "0" * 32}, {"attempt": 2}, {"workflow": "sha256:" + "0" * 64}):
        assert caller.send(caller.message(**change)).json()["code"] == "conflict"
    assert caller.send(caller.message(OTHER_HOST, team="other")).json()["code"] == "conflict"


def test_a_suite_that_differs_from_its_workflow_is_not_run(far, home):
    altered = Caller(far, home, "")
    altered.suite = altered.suite.replace(b"c0,c0,ok", b"c0,c0,no")
    assert b"other bytes than its workflow names" in altered.result()


def test_a_host_waits_while_a_stalled_upload_has_the_runners_one_place(home, sandbox, embedded):
    runner = RemoteRunner(home, None, "--max-uploads", 1, "--stall-seconds", 8)
    caller = Caller(runner, home, "")
    headers = {MESSAGE_HEADER: caller.message().decode(), "Content-Length": 1 << 20, "Expect": "100-continue"}
    try:
        with connect(runner.url) as stalled:
            stalled.sendall(head("POST", PATH, **headers))
            assert stalled.recv(25).startswith(b"HTTP/1.1 100")
            assert caller.send(body=b"a" * 100_000).json()["code"] == "too_many_uploads"
            assert exit_status_cause(embedded("run", shell("", runner=FAR)))[1] != "unsupported"
            assert (answer(stalled), runner.log.count("Attempt")) == ((408, "request_timeout"), 1)
    finally:
        assert (runner.stop(), "Traceback" in runner.log) == (0, False)


def test_a_runner_that_was_killed_does_not_run_the_attempt_again(far, home):
    caller = Caller(far, home, "sleep 600")
    caller.send()
    far.stop(signal.SIGKILL)
    far.start("runner", "serve", "--port", urlsplit(far.url).port)
    assert (b"runner_lost" in caller.result(), far.log.count("Attempt")) == (True, 1)
    eventually(lambda: not processes_naming(far.home / "work"))


def test_the_host_refuses_each_altered_or_replayed_answer_and_outlasts_a_lost_one(far, home, embedded, upstream):
    earlier = []

    def run_with(tamper):
        def relay(call):
            with closing(HTTPConnection(urlsplit(far.url).netloc)) as connection:
                connection.request("POST", PATH, call.body, {MESSAGE_HEADER: call.headers[MESSAGE_HEADER]})
                response = connection.getresponse()
                message, body = response.headers[MESSAGE_HEADER], response.read().decode()
            if body:
                earlier.append((message, body))
                message, body = tamper(call, message, body)
            call.send(body, **{MESSAGE_HEADER: message})

        upstream.behave = relay
        answer = embedded("run", shell("echo no; exit", cases=1, runner=FAR), "--bundle-only")
        return answer.exit, answer.data["cause"], (answer.data["explanation"] or "").rpartition(" ")[2]

    def resigned(call, message, body):
        return wrap(HOST, canonical(payload_of(message)), RESPONSE_TYPE).decode(), body

    far.register(home, upstream.url)
    assert run_with(lambda call, *answer: call.hang_up() if len(earlier) == 1 else answer) == (1, None, "")
    assert (earlier[0][1] == earlier[1][1], far.log.count("Attempt")) == (True, 1)
    for tamper, code in (
        (lambda call, message, body: (message, body.replace('"output": "no"', '"output": "ok"')), "artifact_altered"),
        (lambda *_: earlier[0], "replayed"),
        (resigned, "unknown_key"),
    ):
        assert run_with(tamper) == (3, "runner_answer_refused", f"({code})")


def test_a_runner_needs_a_host_to_serve(embedded, sandbox):
    assert embedded("runner", "serve", "--port", 0).error["code"] == "invalid_config"


def test_every_other_method_and_path_is_refused_as_not_found(far):
    asked = [("GET", PATH), ("PUT", PATH), ("POST", PATH + "/"), ("GET", "/openapi.json"), ("GET", "/docs")]
    answers = [httpx2.request(method, far.url + path, verify=False) for method, path in asked]
    assert {(one.status_code, one.json()["code"]) for one in answers} == {(404, "not_found")}
