"""A planted credential of each kind reaches no bundle, export, report, log or upload, by any way in."""

import json
from pathlib import Path

import pytest

from evalledger_kernel.archive import ArchiveMember, archive_name, write_archive
from evalledger_kernel.canonical import digest
from evalledger_kernel.credentials import MASK
from evalledger_schemas.errors import BadInputError
from tests.api.test_otlp import JSON, export, span
from tests.support.fake_credentials import EVERY_KIND, FAKE_CREDENTIALS, KEY, leaked, leaked_under
from tests.support.fake_tool import source, structured, verdict
from tests.support.grading_driver import CHECK, assertion, judge, plan
from tests.support.paths import write
from tests.support.records import artifacts, counts
from tests.support.scripted_subject import STEPS, agent_suite
from tests.support.server import problem
from tests.support.suites import dataset

POLICY = {"name": "release", "rules": [{"passRate": {"min": "1"}}]}
AGENT = """
import sys
said = open("said.txt").read()[::-1]
print(said, file=sys.stderr)
print(said if "c0" in sys.stdin.read() else "ok")
"""
HIDING_AGENT = """
for words in sys.stdin.read().replace("hidden", "{backwards}"[::-1]).split():
    step(words)
print("done")
"""


def answers():
    rows = [{"id": KEY, "input": "a", "output": f"ok {EVERY_KIND}"}, {"input": "b", "output": "ok"}]
    return write("answers.jsonl", "".join(json.dumps(row | {"expected": "ok"}) + "\n" for row in rows))


def stored_spans(cli, monkeypatch):
    """Returns each span as it is stored, without the terminal's own masking."""
    spans = cli("trace", "list").data["spans"]
    with monkeypatch.context() as unmasked:
        unmasked.setattr("evalledger._cli.outcome.mask_credentials", lambda text: text)
        return [cli("trace", "show", f"{one['traceId']}/{one['spanId']}").out for one in spans]


def post_archive(team, path, members):
    body = b"".join(write_archive(ArchiveMember.of(name, data) for name, data in members.items()))
    return team.http("POST", path, content=body, headers={"Content-Type": "application/x-tar"})


def test_a_planted_key_of_each_kind_is_in_no_bundle_export_report_log_or_upload(remote, team, sandbox):
    worker, printed = team.worker("worker"), []

    def command(*arguments):
        answer = remote(*arguments)
        printed.append(answer.out + answer.err)
        return answer

    def outputs(name):
        reports = [word for kind in ("junit", "markdown", "csv") for word in (f"--{kind}", f"out/{name}.{kind}")]
        return ["--out", f"out/{name}", *reports]

    Path("out").mkdir()
    suite = dataset({"command": ["python", "agent.py"], "paths": ["agent.py", "said.txt"]}, cases=2)
    write(suite / "agent.py", AGENT)
    write(suite / "said.txt", EVERY_KIND[::-1])
    write(suite / "settings.txt", EVERY_KIND)
    assert command("run", suite, "--managed").exit == 2
    assert command("proposal", "create", "--suite", suite).error["code"] == "invalid_workflow"
    write(".git/HEAD", "")
    write(".gitignore", "settings.txt\n")
    ran = command("run", suite, "--managed", *outputs("run"))
    assert (ran.exit, counts(ran)) == (3, {"planned": 2, "passed": 1, "unscored": 1})
    assert "settings.txt" not in Path("out/run/workflow.json").read_text()
    assert MASK.encode() in b"".join(artifacts("result", "out/run"))

    settings = [answers(), "--scorer", "contains", "--expect-cases", 2]
    assert command("import", *settings).error["code"] == "credential_found"
    imported = command("import", *settings, "--redact", *outputs("import"))
    assert (imported.exit, counts(imported)) == (3, {"planned": 2, "passed": 1, "unscored": 1})
    assert command("show", "--all").exit == command("export", "--log", "--out", "out/log").exit == 0
    assert command("verify", "out/run").exit == command("verify", "out/import").exit == 0
    assert (leaked_under("out"), leaked("".join(printed) + team.server.log + worker.log)) == ({}, [])


def test_a_masked_answer_is_not_graded_by_a_grading_pass(grading_driver):
    grading_driver.save(assertion("clean", "/output", "contains", negate=True, value="sk-"), judge())
    grading_driver.answers(KEY, "fine", options=["--redact"])
    grading_driver.grade(plan("clean", "judge"))
    assert (grading_driver.outcomes(), len(grading_driver.model.seen)) == (
        ["answer_masked", "answer_masked", "1", "1"],
        1,
    )
    assert grading_driver.gate({"passRate": {"score": "clean", "min": 1}}).exit == 3


@pytest.mark.parametrize("delimiter", ",;")
def test_masking_a_password_moves_no_cell_of_a_table(cli, delimiter):
    header = "id,input,expected,output,error,owner,tier,plan,region,note"
    row = f"1,redis://app:{FAKE_CREDENTIALS['url'][1]}@db,yes,no,timed-out,bob@mail.org,gold,gold,,"
    file = write("answers.csv", f"{header}\n{row}\n".replace(",", delimiter))
    imported = cli("import", file, "--scorer", "equals", "--expect-cases", 1, "--redact", "--out", "bundle")
    assert (counts(imported), leaked_under("bundle")) == ({"planned": 1, "errored": 1}, {})
    assert imported.exit != 0


def test_a_captured_call_is_masked_and_proves_nothing_about_its_arguments(
    grading_driver, monkeypatch, cli, tool, sandbox
):
    for argument, text in ((KEY, "fine"), ("leaky", EVERY_KIND), ("plain", "fine")):
        tool.replies[argument] = structured(verdict(sources=[source(text=text)]))
    folder = agent_suite(grading_driver, monkeypatch, "check:hidden model:hidden", "check:leaky", "check:plain")
    write(folder / "agent.py", STEPS + HIDING_AGENT.format(backwards=KEY[::-1]))
    grading_driver.run = cli("run", folder).data["runId"]
    with_other = {"tool": CHECK, "arguments": {"answer": "other"}}
    grading_driver.save(
        assertion("never", "/tool_calls", "called", negate=True, value=with_other),
        assertion("argument", "/tool_calls/0/arguments/answer", "contains", negate=True, value="sk-"),
        assertion("result", "/tool_calls/0/result/sources/0/content/text", "contains", negate=True, value="sk-"),
    )
    grading_driver.grade(plan("never", "argument", "result"))
    partial = "evidence_partial"
    assert grading_driver.outcomes() == [partial, partial, "1", "1", "1", partial, "1", "1", "1"]
    shown = stored_spans(cli, monkeypatch)
    assert (len(shown), sum(MASK in text for text in shown), leaked("".join(shown))) == (4, 3, [])
    assert (cli("export", grading_driver.run, "--out", "bundle").exit, leaked_under("bundle")) == (0, {})


def test_another_producers_span_is_stored_masked(remote, team, monkeypatch):
    body = export(span(1, said=EVERY_KIND, api_key=FAKE_CREDENTIALS["azure"][1], model="plain-name"))
    assert team.http("POST", "/v1/traces", content=body, headers=JSON).status_code == 200
    (shown,) = stored_spans(remote, monkeypatch)
    assert (leaked(shown), MASK in shown, "plain-name" in shown) == ([], True, True)


def test_the_server_refuses_a_secret_from_a_client_that_checks_nothing(team):
    run = team.recorded().run
    result, policy = answers().read_bytes(), POLICY | {"rules": [{"mustPass": {"cases": [KEY]}}]}
    imported = {"format": 1, "suite": {"origin": "imported", "runner": {"framework": "dataset"}}, "policy": POLICY}
    executed = imported | {"suite": {"runner": {"framework": "dataset", "entry": "a"}}}
    with_flag = executed | {"subject": {"separate": {"command": ["agent", "--api-key", FAKE_CREDENTIALS["url"][1]]}}}
    uploaded = post_archive(team, "/api/v1/workflows", {"workflow.json": json.dumps(executed).encode()})
    assert uploaded.status_code == 200, uploaded.text
    clean = uploaded.json()["workflow"]
    upload = {"workflow.json": json.dumps(imported).encode(), archive_name("results", digest(result)): result}
    size = team.size()
    responses = [
        post_archive(team, "/api/v1/workflows", {"workflow.json": json.dumps(with_flag).encode()}),
        post_archive(team, "/api/v1/imports", upload),
        team.http("POST", "/api/v1/runs", json={"workflow": clean, "name": KEY}),
        team.http("POST", "/api/v1/evaluators", json=judge(template=f"{KEY} {{{{output}}}}")),
        team.http("POST", "/api/v1/proposals", json={"policy": policy}),
        team.http("POST", f"/api/v1/runs/{run}/decisions", json={"policy": policy}),
    ]
    assert [problem(response)[1] for response in responses] == ["credential_found"] * len(responses)
    assert (team.size(), leaked("".join(response.text for response in responses))) == (size, [])


def test_a_bundle_that_holds_a_key_is_not_published(remote, team, monkeypatch):
    remote("host", "enrol", remote("host", "key").data["file"])
    with monkeypatch.context() as earlier_release:
        earlier_release.setenv("EVALLEDGER_TEAM", team.name)
        earlier_release.setattr("evalledger_host.runs.imports.credential_in", lambda file: None)
        imported = remote("import", answers(), "--bundle-only", "--out", "bundle")
    assert (bool(leaked_under("bundle")), leaked(imported.out)) == (True, [])
    assert remote("verify", "bundle").exit == 0
    assert remote("publish", "bundle").error["code"] == "credential_found"
    monkeypatch.setattr("evalledger._client.archives.refuse_in_bundle", lambda archive: None)
    with pytest.raises(BadInputError, match="a signed bundle cannot be masked"):
        team.admin.publish("bundle")
    assert team.admin.runs.page().items == []


def test_reports_and_the_terminal_mask_a_key_that_an_earlier_release_stored(cli, monkeypatch):
    monkeypatch.setattr("evalledger_host.runs.imports.credential_in", lambda file: None)
    cli("import", answers(), "--junit", "a.xml", "--markdown", "a.md", "--csv", "a.csv")
    texts = [Path(name).read_text() for name in ("a.xml", "a.md", "a.csv")]
    texts += [cli("show", "--all").out, cli.text("show", "--all").out]
    assert [(MASK in text, leaked(text)) for text in texts] == [(True, [])] * 5
