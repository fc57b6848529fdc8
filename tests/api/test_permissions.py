"""Walks every route of the OpenAPI document."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from evalledger_host.files import hash_file
from evalledger_kernel.archive import ArchiveMember, archive_name, write_archive
from evalledger_kernel.canonical import digest
from evalledger_kernel.permissions import BUILT_IN_ROLES
from evalledger_schemas.permissions import ALL_PERMISSIONS
from tests.support.grading_driver import CHECK, assertion, judge, plan
from tests.support.paths import MIXED, REPOSITORY
from tests.support.releases import NO_REGRESSION, STEPS
from tests.support.server import problem
from tests.support.streams import OTHER_HOST, pin
from tests.support.suites import shell
from tests.support.uploads import upload

DOCUMENT = json.loads((REPOSITORY / "schemas" / "json" / "openapi.json").read_bytes())
OPERATIONS = {
    operation["operationId"]: (method.upper(), path, operation)
    for path, methods in DOCUMENT["paths"].items()
    for method, operation in methods.items()
}
READ, CONTENT, AUDIT = "evaluation.read", "evaluation.content.read", "audit.read"
# Written out here, so that a route cannot loosen its own test.
NEEDS = {
    (): ["get_identity", "make_console_link"],
    (READ,): [
        "list_workflows",
        "list_runs", "get_run", "follow_run", "list_rows", "list_artifacts", "list_evaluators", "get_grading_settings",
        "list_reports", "get_funds", "check_readiness", "list_passes", "get_pass", "list_executions", "get_execution",
        "list_decisions", "get_decision", "get_run_cost", "get_recent_cost", "get_retention", "compare_runs",
        "report_comparison", "report_run", "get_standing", "get_attestation", "list_gates", "check_release",
        "get_governance", "list_proposals", "get_proposal", "get_proposal_effects",
        "list_score_definitions", "get_storage",
        "get_evaluator_agreement", "list_case_history", "list_flaky_cases",
        "list_row_history", "list_totals", "get_grid",
    ],
    (READ, CONTENT): [
        "list_answers", "get_answer", "get_artifact", "get_workflow", "get_evaluator", "get_tool_rules",
        "inspect_execution", "inspect_measurement", "get_decision_policy", "get_proposal_differences",
        "get_proposal_changes", "list_proposal_cases", "list_proposal_files", "get_policy",
        "list_review_queue", "get_review_progress", "list_labels", "get_run_log",
    ],
    (READ, AUDIT): ["list_run_events"],
    (READ, CONTENT, AUDIT): ["export_bundle"],
    ("evaluation.execute",): [
        "upload_workflow", "request_run", "request_import", "cancel_run", "retry_run", "request_pass", "request_sample",
        "cancel_pass", "request_decision",
    ],
    ("evaluation.manage",): ["save_evaluator", "import_evaluators", "define_score"],
    ("evaluation.review",): ["add_label"],
    ("scores.write",): ["post_score"],
    ("release.promote",): ["promote_run"],
    ("governance.propose",): ["make_proposal", "edit_proposal"],
    **{(f"governance.{step}",): [f"{step}_proposal"] for step in (*STEPS, "revoke")},
    ("evaluation.select",): ["select_pass"],
    ("evaluation.publish",): ["publish_bundle"],
    (AUDIT,): [
        "get_checkpoint", "list_entries", "get_inclusion_proof", "get_consistency_proof", "get_workflow_bytes",
        "get_trust_file", "get_ledger_keys", "list_hosts", "list_reads", "search_log", "get_checksums",
    ],
    ("observability.read",): ["list_spans", "get_trace", "list_scores"],
    ("observability.read", "observability.content.read"): ["get_span"],
    ("observability.write",): ["export_spans"],
    ("content.erase",): [f"erase_{what}" for what in ("span", "trace", "answer", "run", "suite", "file", "reason")],
    ("content.erase", "team.admin"): ["set_retention"],
    ("team.admin",): [
        "list_principals", "add_principal", "grant_roles", "list_roles", "define_role", "list_tokens", "create_token",
        "rename_host", "get_host_impact",
        "revoke_token", "remove_principal", "enrol_host", "rotate_host", "retire_host", "revoke_host",
        "rotate_ledger_key", "rebuild", "change_allowance", "set_capture", "set_tool_rules", "set_funds", "adjust_cost",
        "set_governance",
    ],
}  # fmt: skip
OPEN = {"discover", "healthz", "readyz", "metrics"}
MARKERS = ("No refund needed", '"T07"', "marked-name")


@pytest.fixture
def world(team, remote, served):
    """A valid request for each route, about objects of `team`, and all that would give those objects away."""
    host = remote("host", "key").data
    served.save(judge())
    run = remote("import", MIXED, "--out", "bundle").data
    executed = remote("run", shell("", cases=1, sandbox="preferred")).data["runId"]
    graded = remote("import", MIXED, "--plan", served.file(asked := plan("judge"))).data
    team.http(
        "POST",
        "/v1/traces",
        json={"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "ab" * 16, "spanId": "cd" * 8}]}]}]},
    )
    waiting = team.admin.passes.request(graded["runId"], {"plan": asked}).pass_id
    decision = team.admin.decisions.request(graded["runId"], {}).decision_id
    workflow, native = pin(), hash_file(MIXED, "", 1 << 20).digest
    principal = team.admin.team.add("marked-name", ["viewer"])
    token = team.admin.tokens.create(principal.id)

    def tar(files):
        return {"content": b"".join(write_archive(ArchiveMember.of(*item) for item in files.items()))}

    bundle = {
        str(path.relative_to("bundle")): path.read_bytes() for path in Path("bundle").rglob("*") if path.is_file()
    }
    suite = tar({"workflow.json": workflow.data})
    team.http("POST", "/api/v1/workflows", **suite)
    uploaded = upload(team.admin, file=b"a file")
    queued, closed = (team.admin.runs.request(workflow.digest, "suite").run_id for _ in range(2))
    team.admin.runs.cancel(closed)
    change = {"policy": {"rules": [NO_REGRESSION]}}
    proposal = team.admin.proposals.propose(change)
    pair = {"json": {"baseline": run["runId"], "candidate": graded["runId"]}}
    bodies = {
        "compare_runs": pair,
        "report_comparison": pair | {"params": {"format": "csv"}},
        "report_run": {"params": {"format": "csv"}},
        "check_release": {"params": {"gate": "default", "run": run["runId"]}},
        "promote_run": {"json": {}},
        "define_score": {"json": {"name": "tone", "type": "boolean"}},
        "add_label": {"json": {"row": 0, "value": True}},
        "post_score": {"json": {"name": "liked", "value": True, "conversationId": "chat"}},
        "list_scores": {"params": {"conversationId": "chat"}},
        "set_governance": {"json": {}},
        "make_proposal": {"json": change},
        "edit_proposal": {"json": change},
        **{f"{step}_proposal": {"json": {"digest": proposal.digest}} for step in (*STEPS, "revoke")},
        "upload_workflow": suite,
        "request_import": tar(
            {"workflow.json": bundle["workflow.json"], archive_name("results", native): MIXED.read_bytes()}
        ),
        "publish_bundle": tar(bundle),
        "request_run": {"json": {"workflow": workflow.digest, "name": "suite"}},
        "get_consistency_proof": {"params": {"old": 1, "new": 2}},
        "get_checksums": {"params": {"salt": "0" * 32}},
        "rotate_ledger_key": {"json": {"role": "log"}},
        "add_principal": {"json": {"name": "new", "roles": []}},
        "grant_roles": {"json": {"roles": ["auditor"]}},
        "define_role": {"json": {"permissions": []}},
        "create_token": {"json": {"principal": principal.id}},
        "enrol_host": {"json": {"publicKey": OTHER_HOST.public_key, "scope": "developer"}},
        "rotate_host": {"json": {"host": host["keyId"], "publicKey": OTHER_HOST.public_key}},
        "rename_host": {"json": {"host": host["keyId"], "name": "laptop"}},
        "get_host_impact": {"params": {"host": host["keyId"]}},
        "retire_host": {"json": {"host": host["keyId"]}},
        "revoke_host": {"json": {"host": host["keyId"]}},
        "save_evaluator": {"json": assertion("new", "/output")},
        "import_evaluators": {"json": {"evaluators": [assertion("new", "/output")]}},
        "check_readiness": {"json": asked},
        "request_pass": {"json": {"plan": asked}},
        "request_sample": {"json": {"plan": asked, "rows": [0]}},
        "request_decision": {"json": {}},
        "inspect_measurement": {"params": {"score": "judge"}},
        "change_allowance": {"json": {"withdraw": [CHECK]}},
        "list_case_history": {"params": {"case": "T07"}},
        "export_spans": {"json": {}},
        "set_retention": {"json": {}},
        "set_capture": {"json": {"capture": "off"}},
        "set_tool_rules": {"json": {"rules": {}}},
        "set_funds": {"json": {"limitUsd": "1"}},
        "adjust_cost": {"json": {"row": 0, "evaluatorId": "judge", "costUsd": "1"}},
    }

    def send(name, credential, absent=False):
        method, path, _ = OPERATIONS[name]
        values = {
            "run": {"cancel_run": queued, "retry_run": closed, "get_run_log": executed}.get(name, run["runId"]),
            "pass_id": waiting if name == "cancel_pass" else graded["selectedPass"],
            "decision": decision,
            "trace": "ab" * 16,
            "span": "cd" * 8,
            "digest": {"get_artifact": native, "get_policy": proposal.change.policy}.get(name, run["workflow"]),
            "proposal": proposal.id,
            "principal": principal.id,
            "token": token.id,
        }
        if name in ("erase_suite", "erase_file"):
            values["digest"] = uploaded if name == "erase_suite" else digest(b"a file")
        if name in ("request_pass", "request_sample", "request_decision", "inspect_measurement"):
            values["run"] = graded["runId"]
        if absent:
            values = {key: value[:-8] + "0" * 8 for key, value in values.items()}
        answer = team.http(
            method,
            path.format(**values, index=0, name="own", row=6, evaluator="judge"),
            credential,
            **bodies.get(name, {}),
        )
        answer.without_ids = answer.text
        for value in values.values():
            answer.without_ids = answer.without_ids.replace(value, "ID")
        return answer

    send.secrets = [*MARKERS, team.name, run["suite"], run["runId"], queued, principal.id, token.id]
    return send


@pytest.mark.slow
def test_the_document_is_the_servers_and_every_route_says_what_it_needs(team):
    assert team.http("GET", "/openapi.json", None).json() == DOCUMENT
    stated = {name: set(operation["x-permissions"]) for name, (*_, operation) in OPERATIONS.items() if name not in OPEN}
    assert (stated["post_score"], OPERATIONS["post_score"][2]["x-any-permission"]) == (
        set(), ["scores.write", "evaluation.review"],
    )  # fmt: skip
    stated["post_score"] = {"scores.write"}  # Which of the two depends on the body, and the one sent here is telemetry.
    assert stated == {name: set(needed) for needed, names in NEEDS.items() for name in names}


@pytest.mark.slow
def test_without_a_good_token_or_any_one_permission_a_route_tells_and_changes_nothing(team, world):
    revoked = team.token("admin")
    team.admin.tokens.revoke(revoked.split("_")[-2])
    lacking = {
        name: team.token(permissions=set(ALL_PERMISSIONS) - {name})
        for name in {name for names in NEEDS for name in names}
    }
    size = team.size()
    for needed, names in NEEDS.items():
        for name in names:
            wrong_secret = team.admin_token[:-4] + ("0000" if team.admin_token[-4:] != "0000" else "1111")
            refusals = [(token, (401, "unauthenticated")) for token in (None, "x", wrong_secret, revoked)]
            for token, refusal in [*refusals, *((lacking[permission], (403, "forbidden")) for permission in needed)]:
                answer = world(name, token)
                is_otlp = name == "export_spans"
                found = (answer.status_code, answer.json()["message"].partition(":")[0]) if is_otlp else problem(answer)
                assert found == refusal, name
                assert not any(secret in answer.text for secret in world.secrets), name
                assert answer.text == world(name, token, absent=True).text, name
    for name in OPEN:
        assert not any(secret in world(name, None).text for secret in world.secrets), name
    assert team.size() == size


@pytest.mark.slow
def test_the_stated_permissions_are_enough_and_only_content_permission_shows_content(team, world):
    for needed, names in NEEDS.items():
        token = team.token(permissions=needed)
        for name in names:
            answer = world(name, token)
            assert answer.is_success, (name, answer.text)
            shows_content = name in ("list_answers", "get_answer", "get_artifact", "export_bundle", "list_review_queue")
            assert ("No refund needed" in answer.text, '"T07"' in answer.text) == (shows_content, shows_content), name
    assert not any(marker in team.server.log for marker in MARKERS)
    assert "evl_" not in team.server.log


@pytest.mark.slow
def test_to_another_team_every_object_looks_like_one_that_does_not_exist(team, world, shared_server):
    size = team.size()
    with closing(shared_server.new_team()) as other:
        for name in ("request_run", *(name for names in NEEDS.values() for name in names)):
            answer = world(name, other.admin_token)
            if name == "publish_bundle":
                assert problem(answer) == (403, "unknown_key")
            elif any(
                f"{{{key}}}" in OPERATIONS[name][1]
                for key in ("run", "principal", "token", "pass_id", "decision", "evaluator", "trace", "proposal")
            ):
                assert problem(answer)[0] == 404, name
                assert answer.without_ids == world(name, other.admin_token, absent=True).without_ids, name
            elif name in (
                "get_workflow", "create_token", "retire_host", "revoke_host", "rotate_host", "get_policy",
                "compare_runs", "report_comparison", "check_release", "rename_host", "get_host_impact",
            ):  # fmt: skip
                assert problem(answer)[0] == 404, name
            if answer.is_success:
                assert not any(secret in answer.text for secret in set(world.secrets) - {world.secrets[4]}), name
        assert problem(world("get_identity", other.admin_token.replace(other.name, team.name)))[0] == 401
    assert team.size() == size


def test_roles_take_effect_at_the_next_request(team):
    token = team.token("viewer")
    me = team.http("GET", "/api/v1/me", token).json()["principal"]["name"]

    def may_audit():
        return team.http("GET", "/api/v1/log/checkpoint", token).is_success

    assert not may_audit()
    team.admin.team.define_role("ours", [AUDIT])
    team.admin.team.grant(me.upper(), ["viewer", "ours"])
    assert may_audit()
    team.admin.team.define_role("ours", [])
    assert not may_audit()


def test_only_administrators_administer_and_every_permission_is_in_a_role():
    assert [name for name, granted in BUILT_IN_ROLES.items() if {"team.admin", "content.erase"} & {*granted}] == [
        "admin"
    ]
    assert len(ALL_PERMISSIONS) == 21
    assert not {CONTENT, "observability.content.read"} & {*BUILT_IN_ROLES["viewer"], *BUILT_IN_ROLES["auditor"]}
