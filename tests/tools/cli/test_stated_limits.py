"""Each limit that the docs state is enforced, with a message that names it, by a real process that may use 1 GiB.

Each entry of LIMITS has a function that tries a size, and returns what evalledger said. No limit is lowered for the
test, except those that are settings.
"""

import json
import os
import resource
import sys
import zipfile
import zlib
from collections.abc import Callable
from contextlib import closing
from itertools import repeat
from pathlib import Path
from tarfile import GNU_FORMAT, TarInfo
from typing import NamedTuple

import pytest

from evalledger_kernel.archive import MEDIA_TYPE
from tests.conftest import new_database
from tests.support.cli import finish, start
from tests.support.console import ConsoleClient
from tests.support.fake_tool import SCHEMA, declined, source, structured, verdict
from tests.support.grading_driver import CHECK, assertion, judge, plan, settings, validator
from tests.support.paths import FIXTURES, program, write
from tests.support.server import WITHOUT_A_WORKER, Server
from tests.support.suites import dataset, shell, workflow

pytestmark = pytest.mark.slow

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
CAP = GIB
ROW = '{"input": "q", "output": "%s"}\n'
RULE = {"passRate": {"min": "1"}}


@pytest.fixture(scope="module")
def capped_server(server, tmp_path_factory):
    with new_database(server) as url:
        options = [*WITHOUT_A_WORKER, "--max-upload-mb", 2, "--rate-limit", 2]
        running = Server(tmp_path_factory.mktemp("capped") / "home", url, *options)
        resource.prlimit(running.process.pid, resource.RLIMIT_DATA, (CAP, CAP))
        yield running
        assert running.stop() == 0
        assert '"event": "fault"' not in running.log


@pytest.fixture
def team(capped_server):
    with closing(capped_server.new_team()) as made:
        yield made


class LazyFixtures:
    """The fixtures, each made only for an attempt that asks for it."""

    def __init__(self, request):
        self._request = request

    def __getattr__(self, name):
        return self._request.getfixturevalue(name)


def capped(*arguments, **variables):
    return finish(start(*arguments, prefix=[program("prlimit"), f"--data={CAP}"], **variables))


def error_of(*arguments):
    answer = capped(*arguments)
    return "taken" if "data" in answer.json else f"exit {answer.exit} {answer.error['code']}: {answer.error['message']}"


def sparse(name, opening, size):
    os.truncate(path := write(name, opening), size)
    return path


def pieces(size, filler=b" "):
    yield from repeat(filler * (MIB // len(filler)), size // MIB)
    yield (filler * (MIB // len(filler)))[: size % MIB]


def generated(name, opening, size, filler, ending=b""):
    with Path(name).open("wb") as file:
        file.writelines([opening, *pieces(size - len(opening) - len(ending), filler), ending])
    return name


def deflated(size):
    """Returns raw DEFLATE data, with no end marker, for that many spaces rounded up to a MiB."""
    packer = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    return (packer.compress(b" " * MIB) + packer.flush(zlib.Z_FULL_FLUSH)) * -(-size // MIB)


# Result files


def imported(*files):
    try:
        return error_of("import", *files, "--bundle-only")
    finally:
        for file in files:
            Path(file).unlink()


def result_files(_, count):
    return imported(*(write(f"{number}.jsonl", ROW % number) for number in range(count)))


def json_row(_, size):
    return imported(generated("row.jsonl", b'{"input": "q", "output": "', size, b"x", b'"}'))


def archive(stated, data=b"", count=1):
    with zipfile.ZipFile("log.eval", "w") as made:
        made.writestr("header.json", '{"eval": {"task": "t"}}')
        for number in range(count):
            made.writestr(member := zipfile.ZipInfo(f"samples/{number}.json"), data)
            member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, stated
    return imported("log.eval")


def scores(count, score=1):
    metrics = [{"name": f"m{number}", "score": score, "success": True} for number in range(count)]
    return imported(write("run.json", json.dumps({"testCases": [{"name": "c", "metricsData": metrics}]})))


def event_line(_, size):
    released = FIXTURES / "format-1"
    write("bundle/manifest.json", (released / "bundle" / "manifest.json").read_bytes())
    return error_of("verify", sparse("bundle/events.jsonl", "", size).parent, "--key", released / "host.pub.pem")


# Workflows, policies and suites


def validated(policy=None, subject=None):
    gate = ["--gate", write("gate.yaml", policy)] if policy else []
    return error_of("validate", dataset({"command": ["true"], **(subject or {})}), *gate)


def workflow_bytes(_, size):
    file = shell("") / "evalledger.yaml"
    return error_of("validate", write(file, (file.read_text() + "#").ljust(size, "x")).parent)


def aliases(_, levels):
    """Tries a YAML file whose aliases expand ninefold at each level."""
    return validated("k0: &0 [a]\n" + "".join(f"k{at + 1}: &{at + 1} [{f'*{at},' * 9}]\n" for at in range(levels)))


def named_cases(_, count):
    return validated(json.dumps({"rules": [{"mustPass": {"cases": [f"c{number}" for number in range(count)]}}]}))


def suite_entries(_, count):
    """Packs a suite of `count` files, of which the dataset is one."""
    suite = shell("")
    for number in range(count - 1):
        os.link(suite / "cases.csv", suite / str(number))
    return error_of("pack", suite)


def suite_depth(_, levels):
    write(Path("suite", *"d" * levels, "file"), "")
    return error_of("pack", shell(""))


def suite_bytes(_, size):
    sparse("suite/a", "", size)
    return error_of("pack", shell(""))


# Evaluators and plans


def saved(fixtures, *evaluators, size=0):
    assert fixtures.grading_driver
    return error_of("evaluator", "import", write("e.json", json.dumps({"evaluators": evaluators}).ljust(size)))


def fixed(fixtures, value):
    return saved(fixtures, assertion("a", "/output", "equals", value=value))


def arguments(fixtures, count):
    return saved(fixtures, validator(arguments={f"a{number}": {"value": 0} for number in range(count)}))


def yaml_values(fixtures, count):
    assert fixtures.grading_driver
    return error_of("evaluator", "import", generated("e.yaml", b"evaluators: [", 2 * count + 14, b"a,", b"]"))


def stages(_, count):
    file = write("plan.json", json.dumps(plan(*(f"s{number}" for number in range(count)))))
    return error_of("import", write("a.jsonl", ROW % "a"), "--plan", file, "--bundle-only")


# Grading


def graded(grading_driver, evaluator, output="a", reply=None, document=None):
    grading_driver.tool.replies["a"] = reply
    grading_driver.save(evaluator, assertion("reads", "/evidence/sources/0"))
    grading_driver.answers(output)
    answer = capped("grade", grading_driver.run, "--plan", grading_driver.file(document or plan(evaluator["id"])))
    return " ".join(one["code"] or "taken" for one in grading_driver.executions(answer.data["passId"]))


def flood(size):
    """Returns a tool's reply of this size, which is generated only as far as it is read."""
    return lambda call: call.send(["data: ", *repeat("x" * MIB, size // MIB), "x" * (size % MIB + 1)])


def evidence(fixtures, size):
    """Grades with evidence of this size, which holds the answer and two copies of the sources."""
    answer, reply = "a" * (size - 2 * 255_000), structured(verdict(sources=[source(text="x" * 255_000)]))
    fixtures.tool.replies[answer] = reply
    return graded(
        fixtures.grading_driver, validator(), answer, document=plan(enrichment="sources", dependents=["reads"])
    )


def listing(fixtures, size):
    fixtures.grading_driver.tool.more = {"description": "x" * (size // len(fixtures.tool.names))}
    return capped("tools", "discover").out


STDIO = """
import json, sys
for asked in map(json.loads, sys.stdin):
    about = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "", "version": ""}}
    result = {"initialize": about, "tools/list": {"tools": [{"name": "check", "inputSchema": %r}]}}.get(asked["method"])
    if asked["method"] == "tools/call":
        sys.stdout.writelines("x" * 65_536 for _ in range(%d // 65_536 + 1))
        sys.stdout.flush()
    elif "id" in asked:
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
"""


def stdio_line(fixtures, size):
    command = [sys.executable, "-I", "-S", str(write("server.py", STDIO % (SCHEMA, size)).resolve())]
    tools = settings(fixtures.tool)["connectors"]["kb"]["tools"]
    fixtures.grading_driver.configure(connectors={"kb": {"command": command, "tools": tools}})
    return graded(fixtures.grading_driver, validator())


# The sandbox and the gateway


def run_end(fixtures, suite, *options, **variables):
    assert fixtures.sandbox
    data = capped("run", suite, *options or ["--bundle-only"], **variables).data
    return "taken" if data["status"] == "succeeded" else f"{data['status']} {data['cause']}: {data['explanation']}"


AGENT = """
import json, os
from http.client import HTTPConnection
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

MODEL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"

def post(url, document, size=0):
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    return urlopen(Request(url, json.dumps(document).ljust(size).encode(), key)).read()

def ask(size=0):
    post(MODEL, {"model": "priced", "messages": []}, size)
"""


def through_the_gateway(fixtures, code, **environment):
    model, grading_driver = fixtures.upstream, fixtures.grading_driver
    write("suite/cases.csv", "input\nq\n")
    write("suite/agent.py", f"{AGENT}\n{code}\n")
    subject = {"command": ["python", "-I", "-S", "agent.py"], "paths": ["agent.py"]}
    subject |= {"secrets": ["OPENAI_API_KEY"], "tools": [CHECK]}
    suite = workflow({"framework": "dataset", "entry": "cases.csv"}, subject, **environment)
    grading_driver.configure(teams={"default": {"allowedTools": [CHECK], "secrets": ["OPENAI_API_KEY"]}})
    return run_end(fixtures, suite, OPENAI_API_KEY=model.key, OPENAI_BASE_URL=f"{model.url}/v1")


def model_reply(fixtures, size):
    fixtures.grading_driver.model.behave = lambda call: call.send("{}".ljust(size))
    return through_the_gateway(fixtures, "ask()")


def tool_result(fixtures, size):
    fixtures.tool.replies["a"] = lambda call: call.send(call.message(structured({})).ljust(size))
    call = {"id": 1, "method": "tools/call", "params": {"name": "check", "arguments": {"answer": "a"}}}
    return through_the_gateway(
        fixtures, f"raise SystemExit(post(os.environ['EVALLEDGER_MCP_KB_URL'], {call}).decode())"
    )


def connections(fixtures, count):
    """Opens this many connections to the gateway, using each once and keeping it open."""
    held = f"held = [HTTPConnection(urlsplit(MODEL).netloc) for _ in range({count})]"
    return through_the_gateway(fixtures, f"{held}\nfor one in held: one.request('GET', '/'); one.getresponse().read()")


def worker(key):
    def attempt(fixtures, value):
        assert fixtures.cli
        return run_end(fixtures, shell("", **{key: value}), "--managed")

    return attempt


# The server


def refusal_of(response):
    return "taken" if response.is_success else f"{response.status_code} {response.text}"


def posted(fixtures, path, blocks, media_type="application/json", **headers):
    """Posts a body with no Content-Length, so that the server must count its bytes."""
    return refusal_of(
        fixtures.team.http("POST", path, content=iter(blocks), headers={"Content-Type": media_type} | headers)
    )


def json_body(path, document):
    def attempt(fixtures, size):
        return posted(fixtures, path, [text := json.dumps(document).encode(), *pieces(size - len(text))])

    return attempt


def json_depth(fixtures, levels):
    return posted(fixtures, "/api/v1/runs", [b"[" * levels + b"]" * levels])


def member_name(fixtures, size):
    header = TarInfo("n" * size).tobuf(GNU_FORMAT)
    return posted(fixtures, "/api/v1/bundles", [header, bytes(KIB)], MEDIA_TYPE)


def batch(fixtures, count):
    return refusal_of(fixtures.team.ingest(fixtures.team.stream().lines[:1] * count))


def ingested(fixtures, lines):
    fixtures.team.host().close()
    return refusal_of(fixtures.team.ingest(lines))


def host_token(fixtures, seconds):
    return refusal_of(fixtures.team.ingest(fixtures.team.stream().lines, fixtures.team.host_token(seconds=seconds)))


def spans(count, attributes=()):
    made = ({"traceId": "ab" * 16, "spanId": f"{n + 1:016x}", "attributes": attributes} for n in range(count))
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": list(made)}]}]}).encode()


def gzipped(fixtures, size):
    return posted(fixtures, "/v1/traces", [b"\x1f\x8b\x08" + bytes(7), deflated(size)], **{"Content-Encoding": "gzip"})


def exported(fixtures, body):
    return fixtures.team.http("POST", "/v1/traces", content=body, headers={"Content-Type": "application/json"}).text


def span_bytes(fixtures, size):
    attributes = [{"key": str(n), "value": {"stringValue": "x" * 16_384}} for n in range(size // 16_384)]
    return exported(fixtures, spans(1, attributes))


def form(fixtures, size):
    visitor = ConsoleClient(fixtures.team, token=None)
    fields = f"csrf={visitor.csrf}&token={fixtures.team.admin_token}&padding=".encode()
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    answer = visitor.http.post("/sign-in", content=iter([fields, *pieces(size - len(fields), b"x")]), headers=headers)
    return "taken" if answer.status_code == 303 else refusal_of(answer)


def requests(fixtures, count):
    """Sends up to `count` requests, and returns the first refusal."""
    answers = (fixtures.team.http("GET", "/api/v1/me") for _ in range(count))
    return next((refusal_of(answer) for answer in answers if not answer.is_success), "taken")


class Limit(NamedTuple):
    """A limit, and how to try it.

    `refusal` has parts of what is said at the size `past`, which by default is one more than the bound.
    `at_bound` is part of what is said at the bound itself, where that is cheap to try.
    """

    attempt: Callable
    bound: int
    refusal: tuple[str, ...]
    at_bound: str | None = None
    past: int | None = None


TAKEN = "taken"
LARGE, HTTP_LARGE, EXHAUSTED = "exit 2 too_large", "413 ", "resource_exhausted "
WORKFLOW, POLICY, EVALUATOR = "exit 2 invalid_workflow", "exit 2 invalid_", "exit 2 invalid_evaluator"
ONE = assertion("a", "/output")

LIMITS = {
    "files of a run": Limit(result_files, 1_000, (LARGE, "1,000 result files")),
    "a result file": Limit(lambda _, n: imported(sparse("a.csv", "", n)), 4 * GIB, (LARGE, "4,294,967,296 bytes")),
    "a JSON row": Limit(json_row, 128 * MIB, (LARGE, "134,217,728 characters"), past=129 * MIB),
    "a CSV line": Limit(lambda _, n: imported(sparse("a.csv", "input,output\n", 13 + n)), 128 * MIB,
                        (LARGE, "134,217,728 characters")),
    "an .eval, inflated": Limit(lambda _, n: archive(-(-n // 128), count=128), 8 * GIB, (LARGE, "8,589,934,592 bytes")),
    "a member of an .eval": Limit(lambda _, n: archive(n), 128 * MIB, (LARGE, "134,217,728 bytes")),
    "a member that lies": Limit(lambda _, n: archive(128 * MIB, deflated(n)), 128 * MIB,
                                (LARGE, "past the size that the archive states"), past=2 * CAP),
    "a row's scores": Limit(lambda _, n: scores(n), 100, (LARGE, "more than 100 named scores"), TAKEN),
    "the bytes of a row's scores": Limit(lambda _, n: scores(n // 325 + 1, 1e300), 32_000, (LARGE, "32,000 bytes")),
    "a bundle's line": Limit(event_line, 65_535, ("exit 5 too_large", "65,535 bytes"), past=2 * CAP),

    "a workflow file": Limit(workflow_bytes, MIB, (WORKFLOW, "1,048,576 bytes"), TAKEN),
    "a policy's values": Limit(lambda _, n: validated("[" + "a," * (n - 1) + "]"), 50_000, (POLICY, "50,000 values")),
    "a policy's levels": Limit(lambda _, n: validated("[" * n + "a" + "]" * n), 20, (POLICY, "more than 20 deep")),
    "a policy's aliases": Limit(aliases, 4, (POLICY, "50,000 values"), past=15),
    "a policy's rules": Limit(lambda _, n: validated(json.dumps({"rules": [RULE] * n})), 50, (POLICY, "at most 50"),
                              TAKEN),
    "a policy's cases": Limit(named_cases, 2_000, (POLICY, "2,000")),
    "a subject's concurrency": Limit(lambda _, n: validated(subject={"concurrency": n}), 64, (WORKFLOW, "at most 64")),
    "a suite's files": Limit(suite_entries, 50_000, (LARGE, "50,000 files")),
    "a suite's levels": Limit(suite_depth, 100, (LARGE, "100 deep"), TAKEN),
    "a suite's bytes": Limit(suite_bytes, 2 * GIB, (LARGE, "2,147,483,648 bytes")),

    "a file of evaluators": Limit(lambda w, n: saved(w, ONE, size=n), 16 * MIB, (EVALUATOR, "16,777,216 bytes")),
    "the values in one": Limit(yaml_values, 200_000, (EVALUATOR, "200,000 values"), past=8_000_000),
    "evaluators in one": Limit(lambda w, n: saved(w, *(assertion(f"a{at}", "") for at in range(n))), 500,
                               (EVALUATOR, "at most 500")),
    "an evaluator": Limit(lambda w, n: fixed(w, "x" * n), 64 * KIB, (EVALUATOR, "65,536 bytes")),
    "a fixed value's levels": Limit(lambda w, n: fixed(w, json.loads("[" * n + "]" * n)), 10, (EVALUATOR, "10 deep")),
    "a validator's arguments": Limit(arguments, 100, (EVALUATOR, "at most 100")),
    "timeoutMs": Limit(lambda w, n: saved(w, validator(timeoutMs=n)), 3_600_000, (EVALUATOR, "at most 3600000")),
    "maxResponseBytes": Limit(lambda w, n: saved(w, validator(maxResponseBytes=n)), 256 * KIB,
                              (EVALUATOR, "at most 262144")),
    "a plan's stages": Limit(stages, 10, ("exit 2 invalid_plan", "at most 10")),
    "a pass's concurrency": Limit(
        lambda w, n: w.grading_driver.configure(concurrency=n) and error_of("tools", "discover"), 64,
        ("exit 2 invalid_", "at most 64")),

    "mapped arguments": Limit(lambda w, n: graded(w.grading_driver, validator(), "x" * n), 256 * KIB,
                              ("arguments_too_large",)),
    "a tool's response": Limit(lambda w, n: graded(w.grading_driver, validator(), reply=flood(n)), 256 * KIB,
                               ("response_too_large",), past=2 * CAP),
    "reasonCode": Limit(
        lambda w, n: graded(w.grading_driver, validator(), reply=structured(declined(reasonCode="c" * n))),
        128, ("invalid_result",)),
    "reasoning": Limit(
        lambda w, n: graded(w.grading_driver, validator(), reply=structured(declined(reasoning="r" * n))),
        16_384, ("invalid_result",)),
    "a judge's prompt": Limit(lambda w, n: graded(w.grading_driver, judge(), "x" * n), MIB, ("prompt_too_large",)),
    "evidence": Limit(evidence, 512 * KIB, ("evidence_partial",)),
    "a listing of tools": Limit(listing, 4 * MIB, ("4,194,304",)),
    "a line over stdio": Limit(stdio_line, 64 * MIB, ("response_too_large",), past=2 * CAP),

    "a subject's answer": Limit(lambda w, n: run_end(w, shell(f"head -c {n} /dev/zero")), 16 * MIB,
                                (EXHAUSTED + "answer_too_large",), past=2 * CAP),
    "a request to a model": Limit(lambda w, n: through_the_gateway(w, f"ask({n})"), 32 * MIB,
                                  (EXHAUSTED + "request_too_large",)),
    "a model's reply": Limit(model_reply, 64 * MIB, (EXHAUSTED + "reply_too_large",)),
    "a tool's result to a suite": Limit(tool_result, 4 * MIB, ("response_too_large",)),
    "connections to the gateway": Limit(connections, 400, (EXHAUSTED + "connection_limit",)),
    "maxCalls": Limit(lambda w, n: through_the_gateway(w, "ask()\n" * n, budget={"maxCalls": 3}), 3,
                      (EXHAUSTED + "budget_exhausted",)),
    "memoryMb": Limit(lambda w, n: run_end(w, shell(f"head -c {n}M /dev/zero | tail | sleep 600", memoryMb=200)), 200,
                      (EXHAUSTED + "memory_limit",), past=300),
    "maxProcesses": Limit(lambda w, n: run_end(w, shell("sleep 600 & " * n + "wait", maxProcesses=10)), 10,
                          (EXHAUSTED + "process_limit",)),
    "maxOutputMb": Limit(
        lambda w, n: run_end(w, shell(f"head -c {n}M /dev/zero | split -b 1M - /tmp/; sleep 600", maxOutputMb=5)), 5,
        (EXHAUSTED + "output_limit",)),
    "a worker's memoryMb": Limit(worker("memoryMb"), 16_384, ("unsupported", "`memoryMb` up to 16")),

    "a JSON body": Limit(json_body("/api/v1/principals", {"name": "ann", "roles": ["viewer"]}), 64 * KIB,
                         (HTTP_LARGE, "65,536 bytes"), TAKEN),
    "a body with a policy": Limit(json_body("/api/v1/comparisons", {}), MIB, (HTTP_LARGE, "1,048,576 bytes"),
                                  "invalid_request"),
    "a body of evaluators": Limit(json_body("/api/v1/evaluator-imports", {"evaluators": [ONE]}), 16 * MIB,
                                  (HTTP_LARGE, "16,777,216 bytes"), TAKEN),
    "a body's levels": Limit(json_depth, 32, ("400 ", "32 deep"), "invalid_request"),
    "a page": Limit(lambda w, n: refusal_of(w.team.http("GET", f"/api/v1/runs?limit={n}")), 1_000,
                    ("invalid_request", "1000"), TAKEN),
    "an upload": Limit(lambda w, n: posted(w, "/api/v1/bundles", pieces(n, b"\0"), MEDIA_TYPE), 2 * MIB,
                       (HTTP_LARGE, "2,097,152 bytes"), "has no manifest.json"),
    "a name in an upload": Limit(member_name, 100, ("malformed", "at most 100 bytes"), "has no manifest.json"),
    "a batch's events": Limit(batch, 1_000, (HTTP_LARGE, "1,000 events")),
    "a batch's bytes": Limit(lambda w, n: ingested(w, [b"x" * (n - 1)]), 8 * MIB, (HTTP_LARGE, "8,388,608 bytes"),
                             "65,535 bytes"),
    "an event": Limit(lambda w, n: ingested(w, [b"x" * n]), 65_535, (HTTP_LARGE, "65,535 bytes"), "malformed"),
    "a host token's life": Limit(host_token, 300, ("401 ", "unauthenticated"), TAKEN, past=3_600),
    "an OTLP body": Limit(json_body("/v1/traces", {}), 8 * MIB, (HTTP_LARGE, "8,388,608 bytes"), TAKEN),
    "an OTLP body, inflated": Limit(gzipped, 8 * MIB, (HTTP_LARGE, "once it is decompressed"), past=2 * CAP),
    "its spans": Limit(lambda w, n: exported(w, spans(n)), 10_000, ('"rejectedSpans": "1"', "10,000 spans")),
    "a span": Limit(span_bytes, MIB, ('"rejectedSpans": "1"', "1,048,576")),
    "a console form": Limit(form, MIB, (HTTP_LARGE, "1,048,576 bytes"), TAKEN),
    "a burst of requests": Limit(requests, 20, ("429 ", "2 requests a second"), TAKEN, past=2_000),
}  # fmt: skip


@pytest.mark.parametrize("limit", LIMITS.values(), ids=LIMITS)
def test_what_exceeds_a_limit_is_refused_with_that_limits_message(limit, request):
    said = limit.attempt(LazyFixtures(request), limit.past or limit.bound + 1)
    assert all(part in said for part in limit.refusal), said


AT_BOUND = {name: limit for name, limit in LIMITS.items() if limit.at_bound}


@pytest.mark.parametrize("limit", AT_BOUND.values(), ids=AT_BOUND)
def test_what_is_just_at_a_limit_is_not_refused_for_it(limit, request):
    said = limit.attempt(LazyFixtures(request), limit.bound)
    assert said == TAKEN if limit.at_bound == TAKEN else limit.at_bound in said, said


def test_the_cap_stops_a_process_that_exceeds_it():
    command = [program("prlimit"), f"--data={CAP}", sys.executable, "-c", f"bytearray({CAP})"]
    assert "MemoryError" in finish(start(prefix=command)).err


def test_a_command_that_runs_out_of_memory_says_so_and_gives_no_verdict(embedded):
    answers = write("answers.jsonl", ROW % ("x" * 100 * MIB))
    answer = finish(start("import", answers, "--bundle-only", prefix=[program("prlimit"), f"--data={200 * MIB}"]))
    assert (answer.exit, answer.error["code"]) == (6, "out_of_memory")


def test_a_burst_of_connections_is_held_to_the_limit(request):
    code = (
        "import socket, time\nurl = urlsplit(MODEL)\nheld = [socket.socket() for _ in range(450)]\n"
        "for one in held: one.setblocking(False); one.connect_ex((url.hostname, url.port))\ntime.sleep(5)"
    )
    said = through_the_gateway(LazyFixtures(request), code)
    assert "connection_limit" in said, said


def test_a_tool_may_stream_a_result_of_2_mib_to_a_suite(request):
    fixtures, result = LazyFixtures(request), structured({"text": "x" * 2 * MIB})
    fixtures.tool.replies["a"] = lambda call: call.send([f"data: {call.message(result)}\n\n"])
    call = {"id": 1, "method": "tools/call", "params": {"name": "check", "arguments": {"answer": "a"}}}
    said = through_the_gateway(fixtures, f"assert len(post(os.environ['EVALLEDGER_MCP_KB_URL'], {call})) > 2 << 20")
    assert said == "taken", said
