"""Who may read evidence, and when it can no longer be read."""

import json
from base64 import b64decode

import pytest

from evalledger_schemas.permissions import ALL_PERMISSIONS, SEE_CONTENT, SEE_EVIDENCE
from tests.support.fake_tool import FOUND, REASONED, SENT
from tests.support.grading_driver import assertion, judge, plan, validator
from tests.support.server import problem

MARKERS = (SENT, FOUND, REASONED, "judged-90ab12")
WHOLE = plan("alone", "plain", enrichment="sources", dependents=["reads", "judge"])
EVALUATORS = [
    validator(),
    assertion("alone", "/output"),
    judge("plain"),
    assertion("reads", "/evidence"),
    judge(template="{{evidence}}"),
]


@pytest.mark.slow
def test_with_metadata_permissions_no_route_command_log_or_table_has_any_part_of_a_call(
    served, team, tool, remote, monkeypatch
):
    tool.replies = {
        "fails": {"content": [{"type": "text", "text": FOUND}], "isError": True},
        "garbled": lambda call: call.send("{" + FOUND),
    }
    worker = served.worker()
    served.save(*EVALUATORS)
    served.answers("bad", "fails", "garbled")
    pass_id = served.grade(WHOLE)["passId"]
    decision = served.gate({"passRate": {"score": "sources", "min": 1}}).data["decisionId"]
    assert all(marker in remote.text("evidence", "--row", 0).out for marker in MARKERS)
    shown = team.admin.evidence.of_measurement(served.run, 0, "judge")
    assert shown == team.admin.evidence.of_execution(pass_id, 0, "judge")

    metadata = team.token(permissions=[name for name in ALL_PERMISSIONS if "content" not in name])
    values = {"run": served.run, "pass_id": pass_id, "decision": decision, "index": 0, "trace": shown.spans[0].trace_id}
    values |= {"span": shown.spans[0].span_id}
    seen = [worker.log]
    for path, methods in team.http("GET", "/openapi.json").json()["paths"].items():
        for row, name in (
            ((row, one["id"]) for row in range(3) for one in EVALUATORS) if "{row}" in path else [(0, "sources")]
        ):
            if "get" in methods:
                filled = path.format_map(Defaults(values, row=row, evaluator=name, digest=shown.execution.evidence))
                seen.append(team.http("GET", filled, metadata, params={"score": name}).text)
    assert sum('"state":"errored"' in text for text in seen) > 2
    seen += [b64decode(json.loads(entry.line)["payload"]).decode() for entry in team.admin.log.entries().items]
    monkeypatch.setenv("EVALLEDGER_TOKEN", metadata)
    for command in (
        ["show"],
        ["pass", "show", pass_id, "--all"],
        ["cost", "latest"],
        ["evidence"],
        ["tools", "list"],
        ["evaluator", "export"],
    ):
        seen += [(answer := remote(*command)).out, answer.err]
    tables = team.server.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'evalledger'")
    seen += [str(team.server.sql(f"SELECT * FROM evalledger.{table}")) for (table,) in tables]
    seen.append(team.server.log)
    assert [marker for marker in MARKERS for text in seen if marker in text] == []

    by_digest = team.http("GET", f"/api/v1/runs/{served.run}/artifacts/{shown.execution.evidence}")
    assert problem(by_digest) == (404, "artifact_not_found")
    for lacking in SEE_EVIDENCE:
        token = team.token(permissions=set(ALL_PERMISSIONS) - {lacking})
        for name in ("sources", "reads", "judge", "alone", "plain"):
            due = 200 if name in ("alone", "plain") and lacking not in SEE_CONTENT else 403
            for path in (
                f"passes/{pass_id}/executions/0/{name}/evidence",
                f"runs/{served.run}/rows/0/evidence?score={name}",
            ):
                assert team.http("GET", f"/api/v1/{path}", token).status_code == due, (lacking, path)
        for path, body in (("passes", {"plan": WHOLE}), ("samples", {"plan": plan("reads"), "rows": [0]})):
            assert problem(team.http("POST", f"/api/v1/runs/{served.run}/{path}", token, json=body)) == (
                403,
                "forbidden",
            )
    monkeypatch.setenv("EVALLEDGER_TOKEN", team.token("ci"))
    assert remote("import", "answers-1.jsonl", "--plan", served.file(WHOLE)).error["code"] == "forbidden"


class Defaults(dict):
    def __missing__(self, key):
        return "0"


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        ("DELETE FROM evalledger.spans", "evidence_missing"),
        ("DELETE FROM evalledger.content WHERE owner LIKE 'spans/%'", "evidence_missing"),
        (
            "UPDATE evalledger.content SET ciphertext = set_bit(ciphertext, 9, 1 - get_bit(ciphertext, 9)) "
            "WHERE owner LIKE 'spans/%'",
            "evidence_altered",
        ),
        (
            "UPDATE evalledger.spans SET digest = "
            "(SELECT max(digest) FROM evalledger.content WHERE owner NOT LIKE 'spans/%')",
            "evidence_altered",
        ),
    ],
)
@pytest.mark.slow
def test_without_its_source_span_no_judgment_is_given_and_a_regrade_does_not_bring_it_back(
    grading_driver, cli, sql, damage, code
):
    grading_driver.save(*EVALUATORS)
    grading_driver.answers("yes")
    first = grading_driver.grade(WHOLE)["passId"]
    sql(damage)

    def readable(pass_id):
        shown = cli("evidence", grading_driver.run, "--all", "--pass", pass_id)
        assert (FOUND in shown.out, REASONED in shown.out, shown.exit != 0) == (False, False, True)
        return [(one["unavailable"] or {}).get("code") for one in shown.data["executions"]]

    assert readable(first) == [code, None, None, code, code]
    assert readable(grading_driver.grade(WHOLE, "--carry-over", first)["passId"]) == [code, None, None, None, code]
    assert (
        grading_driver.outcomes()[3] == "enrichment_unavailable"
    )  # An assertion is evaluated again, and has nothing to read.
    assert grading_driver.is_sound()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("level", "spans", "has_bodies"), [("off", 0, False), ("metadata", 1, False), ("full", 2, True)]
)
def test_capture_decides_what_is_kept_and_without_it_no_validator_is_paid_for(
    grading_driver, cli, sql, ledger, tool, level, spans, has_bodies
):
    grading_driver.save(validator(), judge())
    grading_driver.answers("yes")
    cli("config", "capture", level)
    grading_driver.grade(plan("sources", "judge"))
    assert (grading_driver.outcomes(), len(tool.calls)) == (
        ["1" if has_bodies else "capture_not_full", "1"],
        has_bodies,
    )
    kept = [ledger.content.read("default", *place) for place in sql("SELECT owner, digest FROM evalledger.spans")]
    assert (len(kept), any(b"judged-90ab12" in span for span in kept)) == (spans, has_bodies)
    assert grading_driver.evidence(0, "judge")["measurement"]["reasoning"] == "judged-90ab12"


@pytest.mark.slow
def test_erasing_a_run_takes_its_evidence_and_leaves_its_scores(grading_driver, cli, sql):
    grading_driver.save(*EVALUATORS)
    grading_driver.answers("yes")
    grading_driver.grade(WHOLE)
    assert cli("erase", grading_driver.run, "--yes").exit == 0
    assert (
        sql(
            "SELECT owner FROM evalledger.content WHERE wrapped_key IS NOT NULL AND owner NOT LIKE 'definition/%'"
        ).fetchall()
        == []
    )
    assert {one["unavailable"]["code"] for one in cli("evidence", "--all").data["executions"]} == {"evidence_erased"}
    assert cli("grade", grading_driver.run, "--plan", grading_driver.file(WHOLE)).error["code"] == "content_erased"
    assert (grading_driver.gate({"passRate": {"score": "judge", "min": 1}}).exit, grading_driver.is_sound()) == (
        0,
        True,
    )
