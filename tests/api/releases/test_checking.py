"""`check` holds a release to all that was tested, and to what is active now."""

from contextlib import closing
from pathlib import Path

import pytest
import yaml

from evalledger_kernel.replay import Replay
from tests.support.paths import write
from tests.support.releases import NO_REGRESSION, STEPS, imported, is_sound, matrix, policy, refusal, take_steps
from tests.support.server import problem
from tests.support.streams import Stream
from tests.support.suites import suite

pytestmark = pytest.mark.slow

ANY_IMPORT = {"provenance": {"origin": "imported", "hosts": ["developer"]}}
ANY_HOST = {"provenance": {"hosts": ["developer"]}}


def rate(least):
    return {"passRate": {"min": least}}


def write_suite(least=1, subject=None, **changes):
    """A suite whose prompt is not among the subject's `paths`."""
    write("suite/cases.csv", "id,input,expected\nc0,c0,ok\n")
    write("suite/agent.sh", "echo ok")
    write("suite/app/prompt.txt", "ok")
    write("suite/gate.yaml", yaml.safe_dump({"name": "release", "rules": [rate(least), ANY_HOST]}))
    document = {
        "name": "agent",
        "runner": {"framework": "dataset", "entry": "cases.csv", "scorer": "equals"},
        "subject": {"name": "agent", "paths": ["agent.sh"], "command": ["sh", "agent.sh"]} | (subject or {}),
        "gate": "gate.yaml",
    }
    write("suite/evalledger.yaml", yaml.safe_dump(document | changes))


def checked(cli, *options, given="suite"):
    answer = cli("check", given, "--gate", "release", *options)
    assert (answer.exit == 0) == answer.data["allowed"]
    return answer.data["refusal"], *answer.data["differences"]


def test_a_folder_is_held_to_the_run_that_it_rests_on_and_what_differs_is_named(either, sandbox):
    edits = {
        ("suite_differs", "app/prompt.txt was changed"): lambda: write("suite/app/prompt.txt", "broken"),
        ("suite_differs", "`environment.env` was changed"): lambda: write_suite(environment={"env": {"MODE": "new"}}),
        ("no_decision", "agent.sh was changed"): lambda: write("suite/agent.sh", "echo no"),
        ("policy_differs", "gate.yaml is not the policy that decided it"): lambda: write_suite(least=0.5),
        ("suite_differs", "app/new.py was added"): lambda: write("suite/app/new.py", ""),
    }
    write_suite()
    run = either("run", "suite").data
    for expected, edit in edits.items():
        write_suite()
        assert checked(either) == (None,)
        edit()
        assert checked(either) == expected
    assert "app/new.py was added" in either.text("check", "suite", "--gate", "release").out
    of_run = either("check", run["runId"], "--gate", "release").data
    attested = either("attest").data["statement"]["predicate"]
    for said in (of_run, attested):
        assert (said["subject"], said["suite"]) == (run["subject"], run["suite"])


def test_the_sdk_checks_a_folder_as_the_command_does(remote, team, sandbox):
    remote("host", "enrol", remote("host", "key").data["file"])
    write_suite()
    remote("run", "suite")
    assert team.admin.check("suite", "release").allowed
    Path("suite/app/prompt.txt").unlink()
    release = team.admin.check("suite", "release")
    assert (release.allowed, release.differences) == (False, ["app/prompt.txt was removed"])


def test_a_failed_run_does_not_ship_on_a_pass_of_its_subject_with_other_files(cli, sandbox):
    write_suite()
    write("suite/cases.csv", "id,input,expected\nc0,c0,more\n")
    failed = cli("run", "suite").data
    write_suite()
    assert cli("run", "suite").data["subject"] == failed["subject"]
    assert checked(cli, given=failed["runId"]) == ("not_passed",)


def test_reports_that_are_written_into_the_folder_change_nothing(cli, sandbox):
    write_suite()
    cli("run", "suite", "--junit", "suite/run.xml", "--markdown", "suite/run.md", "--csv", "suite/run.csv")
    first = cli("show").data["runId"]
    cli("run", "suite")
    cli("compare", first, "latest", "--csv", "suite/compared.csv", "--markdown", "suite/compared.md")
    assert (checked(cli), cli("show").data["suite"]) == ((None,), cli("show", first).data["suite"])


def test_a_dotenv_file_that_came_after_the_run_was_not_tested(cli, sandbox):
    write_suite()
    write("suite/settings.py", "from dotenv import load_dotenv\nload_dotenv()\n")
    assert cli("run", "suite").exit == 0
    write("suite/.env", "MODE=new\n")
    why, difference = checked(cli)
    assert (why, "`MODE`" in difference) == ("suite_differs", True)


def test_a_policy_file_must_be_the_one_that_decided(cli):
    run = imported(cli, "+-", "--gate", policy(rate(0.5))).data["runId"]
    assert cli("check", run, "--gate", policy(rate(0.5))).exit == 0
    assert cli("check", run, "--gate", policy(rate(0.9))).data["refusal"] == "policy_differs"


@pytest.fixture
def activate(remote, team, monkeypatch):
    """Proposes a change, and has someone else take it through to active."""
    remote("host", "enrol", remote("host", "key").data["file"])
    releaser = team.token("releaser")

    def propose_and_activate(*options):
        made = remote("proposal", "create", *options).data
        made["shown"] = remote("proposal", "show", made["id"]).data["differences"]
        with monkeypatch.context() as patch:
            patch.setenv("EVALLEDGER_TOKEN", releaser)
            assert take_steps(remote, made, *STEPS).exit == 0
        return made

    return propose_and_activate


def test_a_subjects_command_is_part_of_what_is_approved(remote, activate, sandbox):
    write_suite()
    activate("--policy", "suite/gate.yaml", "--suite", "suite")
    write("suite/agent.sh", "echo ok # An ordinary change to the agent needs no proposal.")
    honest = remote("run", "suite").data
    assert checked(remote) == (None,)
    write_suite(subject={"command": ["echo", "ok"]})
    assert remote("run", "suite").data["standing"]["doubts"] == ["subject_not_approved"]
    assert checked(remote) == ("no_authoritative_decision",)
    assert '+   "echo",' in activate("--suite", "suite")["shown"]
    approved = remote("run", "suite").data
    assert (checked(remote), checked(remote, given=honest["runId"])) == ((None,), ("suite_superseded",))
    assert is_sound(remote, approved["runId"])


def test_a_pass_under_an_earlier_policy_is_decided_again_or_rolled_back_to(remote, team, activate):
    team.worker("worker", "--imports-only")
    loose, strict = policy(rate(0.5), ANY_IMPORT), policy(rate(0.9), ANY_IMPORT)
    first = imported(remote, "+++--", "--gate", loose).data["runId"]
    made = activate("--policy", loose, "--suite", first, "--baseline", first)
    live, never_live, good = (
        imported(remote, marks, "--gate", loose).data["runId"] for marks in ("++++-", "++++-", "+++++")
    )
    assert remote("promote", live).exit == 0
    activate("--policy", strict)
    assert {checked(remote, given=run) for run in (live, never_live, good)} == {("decision_superseded",)}
    assert remote("attest", good).data["statement"]["predicate"]["mayShip"] is False
    assert [remote("gate", run, "--gate", strict).exit for run in (live, good)] == [1, 0]
    assert [checked(remote, given=run) for run in (live, good)] == [("not_passed",), (None,)]
    rolled_back = [checked(remote, "--rollback", given=run) for run in (first, live, never_live)]
    assert rolled_back == [(None,), (None,), ("never_promoted",)]
    assert take_steps(remote, made, "revoke").exit == 0
    assert checked(remote, "--rollback", given=live) == ("policy_revoked",)


def test_a_revoked_command_is_nothing_to_roll_back_to_once_the_gate_is_repaired(remote, activate, sandbox):
    write_suite()
    activate("--policy", "suite/gate.yaml", "--suite", "suite", "--baseline", remote("run", "suite").data["runId"])
    write_suite(subject={"command": ["echo", "ok"]})
    made = activate("--suite", "suite")
    promoted = remote("run", "suite").data["runId"]
    assert (remote("promote", promoted).exit, take_steps(remote, made, "revoke").exit) == (0, 0)
    write_suite()
    activate("--suite", "suite")
    assert checked(remote, "--rollback", given=promoted) == ("suite_revoked",)


def test_a_proposed_baseline_that_never_met_the_policy_is_nothing_to_roll_back_to(remote, activate):
    run = imported(remote, "--", "--gate", policy(rate(0))).data["runId"]
    activate("--policy", policy(rate(1), ANY_IMPORT), "--suite", run, "--baseline", run)
    assert checked(remote, "--rollback", given=run) == ("never_promoted",)


def test_a_pass_against_a_baseline_that_a_proposal_has_replaced_is_decided_again(remote, activate):
    gate = policy(NO_REGRESSION, ANY_IMPORT)
    weak, strong = (imported(remote, marks, "--gate", gate).data["runId"] for marks in ("+-", "++"))
    activate("--policy", gate, "--suite", weak, "--baseline", weak)
    run = imported(remote, "+-", "--gate", gate).data["runId"]
    assert checked(remote, given=run) == (None,)
    activate("--baseline", strong, "--gate", "release")
    assert checked(remote, given=run) == ("decision_superseded",)


def test_with_no_subject_a_run_is_held_to_the_newer_runs_of_its_suite(cli, sandbox):
    suite(each="answer = 'no' if case == 'c0' else 'ok'")
    passed, failed = (cli("run", "suite", "--gate", policy(rate(least))).data["runId"] for least in (0.5, 1))
    assert [checked(cli, given=run) for run in (passed, failed)] == [("not_passed",)] * 2
    assert cli("promote", passed).exit == 1


def test_a_stored_pass_that_the_current_method_does_not_give_no_longer_ships(cli, monkeypatch):
    gate, runs = policy(rate(0.8)), []
    with monkeypatch.context() as earlier:
        earlier.setattr(Replay.decision, "__defaults__", (3, None))
        earlier.setattr("evalledger_ingestion.admission.batches.check_new_decision", lambda decision: None)
        for marks in ("+++--", "++++-"):
            runs.append(cli("import", *matrix({"old": "+++++", "new": marks}), "--gate", gate).data["runId"])
    assert [checked(cli, given=run) for run in runs] == [("decision_outdated",), (None,)]


def test_what_anyone_promoted_before_governance_is_nothing_to_roll_back_to(remote, activate):
    run = imported(remote, "--", "--gate", policy(rate(0))).data["runId"]
    assert (remote("promote", run).exit, checked(remote, "--rollback", given=run)) == (0, (None,))
    activate("--policy", policy(rate(1), ANY_IMPORT), "--suite", run)
    assert checked(remote, "--rollback", given=run) == ("never_promoted",)


def test_deciding_again_keeps_the_latest_policy_and_the_baseline_that_it_was_given(deciding):
    strong, run = (imported(deciding, marks, "--gate", policy(rate(0.5))).data["runId"] for marks in ("++", "+-"))
    assert deciding("gate", run, "--gate", policy(NO_REGRESSION), "--baseline", strong).exit == 1
    for again in (deciding("gate", run), deciding("gate", run, "--gate", policy(NO_REGRESSION))):
        assert (again.codes, again.data["baseline"]) == (["regressions_above_max"], strong)
    assert checked(deciding, given=run) == ("not_passed",)


def test_the_same_bytes_are_decided_against_the_baseline_that_is_asked_for(remote, team):
    team.worker("worker", "--imports-only")
    client, gate = team.admin, policy(NO_REGRESSION)

    def submitted(file, **options):
        return client.wait(client.submit_results([file], expect_cases=2, **options).run_id)

    weak, strong = (submitted(matrix({"model": marks})[0]).run_id for marks in ("--", "++"))
    file = matrix({"model": "+-"})[0]
    views = [submitted(file, gate=gate, baseline=baseline) for baseline in (weak, strong, strong)]
    assert [(view.gate.verdict, view.baseline) for view in views] == [("pass", weak), *[("fail", strong)] * 2]
    assert (len({view.run_id for view in views}), len(client.decisions.page(views[0].run_id).items)) == (1, 1)


def test_a_run_that_awaits_a_decision_has_no_verdict_and_does_not_ship(remote, team):
    remote("host", "enrol", remote("host", "key").data["file"])
    run = imported(remote, "+", "--gate", policy(rate(1))).data["runId"]
    strict = team.admin.decisions.request(run, {"policy": {"name": "release", "rules": [{"cost": {"maxUsd": "1"}}]}})
    assert team.admin.decisions.request(run, {}).policy == strict.policy
    assert remote("attest", run).data["statement"]["predicate"]["verdict"] == "inconclusive"
    assert (remote("show", run).codes, checked(remote, given=run)) == (["not_decided"], ("decision_pending",))


def test_a_new_decision_by_an_earlier_method_is_refused(team):
    with closing(team.host()) as host:
        stream = Stream(team=team.name).measured().upload(host)
    stream.add(stream.replay.decision(1))
    assert problem(team.ingest(stream.lines))[1] == "method_outdated"


def test_an_earlier_releases_pass_verifies_and_is_published_only_if_it_is_still_one(cli, monkeypatch):
    gate = policy(rate(0.8))
    with monkeypatch.context() as earlier:
        earlier.setattr(Replay.decision, "__defaults__", (3, None))
        for name, marks in (("pooled", "+++--"), ("sound", "++++-")):
            results = matrix({"old": "+++++", "new": marks})
            assert cli("import", *results, "--gate", gate, "--bundle-only", "--out", name).exit == 0
    cli("host", "enrol", cli("host", "key").data["file"])
    assert cli("verify", "pooled").data["gate"]["verdict"] == "pass"
    assert (refusal(cli("publish", "pooled")), cli("publish", "sound").exit) == ((2, "method_outdated"), 0)
    assert cli("audit").data["runs"] == 1
