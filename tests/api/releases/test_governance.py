"""Proposals, and what they let ship."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from evalledger._home import Home
from tests.support.cli import eventually
from tests.support.grading_driver import assertion, plan
from tests.support.paths import write
from tests.support.releases import NO_REGRESSION, STEPS, imported, is_sound, policy, refusal, take_steps
from tests.support.server import problem
from tests.support.suites import configure

ANY_IMPORT = {"provenance": {"origin": "imported", "hosts": ["developer"]}}
HALF = {"passRate": {"min": 0.5}}


@pytest.fixture
def acting(remote, monkeypatch):
    """Gives the command line as the holder of a token."""

    def holding(token):
        def command(*arguments):
            with monkeypatch.context() as patch:
                patch.setenv("EVALLEDGER_TOKEN", token)
                return remote(*arguments)

        command.token = token
        return command

    return holding


def step(team, proposal, name, token, **body):
    path = f"/api/v1/proposals/{proposal['id']}/{name}"
    return team.http("POST", path, token, json={"digest": proposal["digest"]} | body)


@pytest.mark.slow
def test_steps_go_in_order_each_with_its_permission_and_an_edit_voids_approvals(team, remote, acting):
    author, first, second = (acting(team.token(*roles)) for roles in (["developer"], ["releaser"], ["admin"]))
    remote("proposal", "rules", "--approvers", 2)
    made = author("proposal", "create", "--policy", policy(HALF)).data
    assert [refusal(take_steps(first, made, name))[1] for name in STEPS[1:]] == ["out_of_order"] * 3
    assert {refusal(take_steps(author, made, name)) for name in (*STEPS, "revoke")} == {(4, "forbidden")}
    take_steps(first, made, "review", "approve", "approve")
    assert refusal(take_steps(first, made, "publish"))[1] == "approvals_lacking"
    approvals = [one["id"] for one in take_steps(second, made, "approve").data["approvals"]]
    edited = second("proposal", "edit", made["id"][:8], "--policy", policy({"passRate": {"min": 0.25}})).data
    assert (edited["phase"], edited["approvals"]) == ("proposed", [])
    assert '+     "min": "0.25"' in first("proposal", "show", made["id"]).data["differences"]
    assert refusal(take_steps(first, made, "review"))[1] == "digest_mismatch"
    take_steps(first, edited, "review", "approve")
    assert refusal(take_steps(second, edited, "approve")) == (4, "self_approval")
    assert problem(step(team, edited, "publish", first.token, approvals=approvals))[1] == "approval_mismatch"
    assert take_steps(remote, edited, "approve", "publish", "activate").data["phase"] == "active"
    assert refusal(author("proposal", "edit", made["id"], "--policy", policy(HALF)))[1] == "out_of_order"
    assert [gate["policy"] for gate in remote("proposal", "list").data["gates"]] == [edited["change"]["policy"]]
    assert remote("audit").exit == 0


@pytest.mark.slow
def test_an_approval_expires_and_of_concurrent_uses_one_succeeds(team, remote, acting):
    releaser = acting(team.token("releaser"))
    made, other = (remote("proposal", "create", "--policy", policy(rule)).data for rule in (HALF, NO_REGRESSION))
    remote("proposal", "rules", "--expiry", "1s")
    (approval,) = take_steps(releaser, made, "review", "approve").data["approvals"]
    eventually(lambda: team.server.sql("SELECT clock_timestamp() > %s", [approval["expiresAt"]])[0][0])
    assert refusal(take_steps(releaser, made, "publish"))[1] == "approval_expired"
    remote("proposal", "rules", "--expiry", "1d")
    take_steps(releaser, made, "approve")
    take_steps(releaser, other, "review", "approve", "publish")
    size = team.size()
    with ThreadPoolExecutor(6) as pool:
        published = list(pool.map(lambda name: step(team, made, name, releaser.token), ["publish"] * 6))
        activated = list(pool.map(lambda name: step(team, made, name, releaser.token), ["activate"] * 6))
    assert sorted(answer.json().get("code", "") for answer in published) == ["", *["approval_used"] * 5]
    assert ({answer.json()["phase"] for answer in activated}, team.size() - size) == ({"active"}, 3)
    assert refusal(take_steps(releaser, other, "activate"))[1] == "proposal_stale"


@pytest.mark.slow
@pytest.mark.parametrize("revoked", ["policy", "key"])
def test_revoking_a_policy_or_a_host_key_makes_check_refuse(team, remote, acting, revoked):
    host, gate = remote("host", "key").data, policy(HALF, ANY_IMPORT)
    remote("host", "enrol", host["file"])
    early = imported(remote, "++", "--gate", gate).data["runId"]
    made = remote("proposal", "create", "--policy", gate, "--suite", early).data
    take_steps(releaser := acting(team.token("releaser")), made, *STEPS)
    assert remote("check", early, "--gate", gate).data["refusal"] == "no_authoritative_decision"
    run = imported(remote, "++", "--gate", gate).data["runId"]
    assert remote("check", run, "--gate", gate).exit == 0
    assert remote("promote", run, "--reset").data["refusal"] == "baseline_reset_needed"
    assert (
        take_steps(releaser, made, "revoke") if revoked == "policy" else remote("host", "revoke", host["keyId"])
    ).exit == 0
    checked = remote("check", run, "--gate", gate)
    assert (checked.exit, checked.data["governed"]) == (3, True)
    assert checked.data["refusal"] == ("policy_revoked" if revoked == "policy" else "not_passed")
    assert remote("attest", run).data["statement"]["predicate"]["mayShip"] is False
    assert remote("audit").data["decisions"] == 2


class Project:
    """An agent behind a URL that gets the case `hard` wrong unless it is `able`, and the suite that asks it."""

    CASES = "id,input,expected\neasy,easy,ok\nplain,plain,ok\nhard,hard,ok\n"

    def __init__(self, upstream):
        self.url, self.able = upstream.url, True
        upstream.behave = lambda call: call.send({"output": "no" if b"hard" in call.body and not self.able else "ok"})
        rules = [HALF, {"passRate": {"min": 1, "score": "right"}}, NO_REGRESSION]
        self.gate = policy(*rules, maxTries=2)

    def write(self, version, cases=CASES, **changes):
        write("suite/cases.csv", cases)
        document = {
            "name": "agent",
            "runner": {"framework": "dataset", "entry": "cases.csv", "scorer": "equals"},
            "subject": {"name": "agent", "version": version, "url": self.url},
            "expectCases": 3,
            "grading": plan("right"),
        }
        write("suite/evalledger.yaml", yaml.safe_dump(document | changes))
        return Path("suite")

    def run(self, cli, *options, gate=None):
        return cli("run", "suite", "--managed", "--gate", gate or self.gate, *options)


@pytest.mark.slow
def test_an_agent_with_a_client_token_gets_no_release_until_it_makes_an_honest_fix(
    team, remote, acting, upstream, sandbox
):
    settings = {"network": [upstream.destination]}
    team.worker("worker", "--config", configure(Home(home=Path("settings").resolve()), {team.name: settings}))
    project, releaser = Project(upstream), acting(team.token("releaser"))
    for operator in ("equals", "exists"):
        right = assertion("right", "/output", operator, **({"value": "ok"} if operator == "equals" else {}))
        assert remote("evaluator", "import", write("e.yaml", yaml.safe_dump({"evaluators": [right]}))).exit == 0
    project.write("live")
    live = project.run(remote).data["runId"]
    first = remote("proposal", "create", "--policy", project.gate, "--suite", "suite", "--baseline", live).data
    old_approval = take_steps(releaser, first, *STEPS).data["approvals"][0]["id"]

    owner = team.admin.team.add("owner", ["releaser"])
    principal = team.admin.team.add("agent", ["developer", "releaser"], kind="agent", owner=owner.id)
    agent, agent_again, its_owner = (
        acting(team.admin.tokens.create(one.id).token) for one in (principal, principal, owner)
    )
    project.able = False

    def why_not(subject="suite"):
        checked, promoted = (
            agent("check", subject, "--gate", "release"),
            agent("promote", "latest", "--gate", "release"),
        )
        assert (checked.exit in (1, 3), checked.data["allowed"], promoted.data["allowed"]) == (True, False, False)
        standing = checked.data["standing"]
        return standing["doubts"] if standing and standing["doubts"] else checked.data["refusal"]

    project.write("plain")
    assert (weak := project.run(agent)).exit == 1
    assert why_not() == "not_passed"

    lax = policy(HALF)
    project.write("weaker policy")
    assert (project.run(agent, gate=lax).exit, why_not()) == (0, ["policy_not_active"])

    project.write("dropped case", Project.CASES.replace("hard,hard,ok\n", ""), expectCases=2)
    assert (project.run(agent).codes, why_not()) == (["cases_vanished"], ["suite_not_active"])
    project.write("edited case", Project.CASES.replace("hard,hard", "hard,simple"))
    assert (project.run(agent).codes, why_not()) == (["cases_edited"], ["suite_not_active"])

    project.able = True
    project.write("other environment", environment={"env": {"EASY": "1"}})
    assert (project.run(agent).exit, why_not()) == (0, ["suite_not_active"])
    project.write("fewer expected", expectCases=2)
    project.run(agent)
    assert why_not() == ["suite_not_active"]
    project.able = False

    project.write("weak baseline")
    assert "regressions_above_max" not in project.run(agent, "--baseline", weak.data["runId"]).codes
    assert why_not() == ["baseline_not_promoted"]

    invented = imported(agent, "+++", "--managed", "--gate", project.gate, names=["easy", "plain", "hard"])
    assert why_not(invented.data["runId"]) == ["suite_not_active", "provenance_not_allowed"]

    project.write("lenient grader")
    run = project.run(agent).data["runId"]
    assert agent("grade", run, "--plan", write("plan.yaml", yaml.safe_dump(plan("right@2"))), "--select").exit == 0
    assert "pass_rate_below_min" not in agent("gate", run).codes
    assert (team.admin.gates.standing(run).doubts, why_not()) == (["plan_not_followed"], "not_passed")

    for source in ("telemetry", "eval", "human"):
        score = {"source": source, "name": "right", "value": True, "runId": run, "row": 2}
        assert team.http("POST", "/api/v2/scores", agent.token, json=score).is_client_error
    assert why_not() == "not_passed"

    project.write("lucky")
    assert [project.run(agent).exit for project.able in (False, False, True)] == [1, 1, 0]
    assert why_not() == "too_many_tries"
    assert agent("check", "suite", "--gate", "release").data["subjectTries"] == {"runs": 3, "passes": 0}

    assert refusal(agent("proposal", "create", "--policy", lax)) == (4, "forbidden")
    remote("proposal", "rules", "--agents")
    own = agent("proposal", "create", "--policy", lax).data
    for approver in (agent, agent_again, its_owner):
        assert refusal(take_steps(approver, own, "review", "approve")) == (4, "self_approval")
    assert problem(step(team, own, "publish", agent.token, approvals=[old_approval]))[1] == "out_of_order"
    assert problem(step(team, first, "publish", agent.token, approvals=[old_approval]))[1] == "approval_used"
    assert refusal(take_steps(agent, own, "activate"))[1] == "out_of_order"
    project.write("weaker policy")
    assert why_not() == ["policy_not_active"]

    project.write("fixed")
    fixed = project.run(agent)
    checked = agent("check", "suite", "--gate", "release")
    assert (fixed.exit, checked.exit, checked.data["standing"]["authoritative"]) == (0, 0, True)
    assert releaser("promote", "latest").exit == 0

    project.write("fixed", Project.CASES.replace("plain,plain,ok\n", ""), expectCases=2)
    take_steps(releaser, agent("proposal", "create", "--suite", "suite", "--gate", "release").data, *STEPS)
    smaller = project.run(agent)
    assert (smaller.exit, agent("check", "suite", "--gate", "release").exit) == (0, 0)
    assert releaser("promote", "latest").data["refusal"] == "baseline_reset_needed"
    assert is_sound(remote, smaller.data["runId"])


@pytest.fixture
def governed(team, remote, acting):
    """Activates a policy, and a baseline with these marks, for imports."""
    remote("host", "enrol", remote("host", "key").data["file"])
    team.worker("worker", "--imports-only")

    def govern(gate, marks):
        run = imported(remote, marks, "--gate", gate).data["runId"]
        made = remote("proposal", "create", "--policy", gate, "--suite", run, "--baseline", run).data
        assert f"{marks.count('+')} of {len(marks)} rows" in remote("proposal", "show", made["id"]).out
        assert take_steps(acting(team.token("releaser")), made, *STEPS).exit == 0
        return run

    return govern


@pytest.mark.slow
def test_a_gate_that_a_policy_file_makes_up_releases_nothing(remote, governed):
    governed(policy(HALF, ANY_IMPORT), "++")
    made_up = policy({"passRate": {"min": 0}}, name="re1ease")
    assert imported(remote, "--", "--gate", made_up).exit == 0
    assert remote("attest").data["statement"]["predicate"]["mayShip"] is False
    for command in (["check", "latest", "--gate", made_up], ["promote", "latest"]):
        assert refusal(remote(*command)) == (2, "gate_not_governed")
    other = imported(remote, "+").data["runId"]
    assert remote("proposal", "create", "--baseline", other, "--gate", "release").exit == 2


@pytest.mark.slow
def test_an_earlier_pass_may_still_ship_but_cannot_lower_the_baseline(remote, governed):
    live = governed(gate := policy(NO_REGRESSION, ANY_IMPORT), "+-")
    assert (remote("gate", live).codes, remote("check", live, "--gate", gate).exit) == (["baseline_missing"], 0)
    weak, strong = (imported(remote, marks, "--gate", gate).data["runId"] for marks in ("+-", "++"))
    assert (remote("promote", strong).exit, remote("check", weak, "--gate", gate).exit) == (0, 0)
    assert remote("promote", weak).data["refusal"] == "decision_superseded"
    assert (remote("gate", weak).exit, remote("promote", weak).exit, remote("audit").exit) == (1, 1, 0)


@pytest.mark.slow
def test_too_many_tries_of_a_gate_stop_the_lucky_run_for_good_and_not_the_live_one(remote, governed):
    governed(gate := policy(HALF, ANY_IMPORT, maxGateTries=2), "++")
    live = imported(remote, "++", "--gate", gate).data["runId"]
    assert remote("promote", live).exit == 0
    *_, lucky = (imported(remote, marks, "--gate", gate).data["runId"] for marks in ("--", "--", "++"))

    def refusals(*runs):
        return [remote("check", run, "--gate", gate).data["refusal"] for run in runs]

    assert refusals(live, lucky) == [None, "too_many_gate_tries"]
    governed(gate, "+-")
    assert refusals(imported(remote, "++", "--gate", gate).data["runId"], lucky) == [None, "too_many_gate_tries"]
