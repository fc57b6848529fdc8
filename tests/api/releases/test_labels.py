"""People's labels, and posted scores."""

import json

import pytest

from tests.support.paths import write
from tests.support.releases import imported, is_sound, policy, refusal
from tests.support.server import problem

ALL_PASS = {"passRate": {"min": 1}}


def queue(cli, *options):
    return [one["row"]["index"] for one in cli("label", "queue", *options).data["rows"]]


@pytest.mark.slow
def test_a_label_changes_no_measurement_and_counts_only_where_the_policy_says(deciding):
    run = imported(deciding, "+-").data["runId"]
    rows = deciding("show", "--all").data["rows"]
    plain, reviewed = policy(ALL_PASS), policy(ALL_PASS, {"review": {}}, preferHumanLabels=True)

    def verdicts():
        return [deciding("gate", run, "--gate", gate).exit for gate in (plain, reviewed)]

    assert (queue(deciding), verdicts()) == ([1, 0], [1, 1])
    assert deciding("label", "add", run, "Pass", "--row", 1, "--comment", "close enough").exit == 0
    assert (queue(deciding), verdicts()) == ([0], [1, 3])
    deciding("label", "add", run, "pass", "--row", 0)
    assert (queue(deciding), verdicts(), deciding("check", run, "--gate", "release").exit) == ([], [1, 0], 0)
    deciding("label", "add", run, "fail", "--row", 0)
    assert deciding("check", run, "--gate", "release").data["refusal"] == "decision_outdated"
    assert (verdicts(), deciding("show", "--all").data["rows"]) == ([1, 1], rows)
    assert [one["comment"] for one in deciding("label", "list").data["labels"]] == ["close enough", None, None]
    assert deciding("erase", run, "--row", 1, "--yes").exit == 0
    assert "close enough" not in deciding("label", "list").out
    assert is_sound(deciding, run)


def test_a_label_must_fit_its_definition(cli):
    run = imported(cli, "+").data["runId"]

    def label(value, score="tone", row=0):
        return cli("label", "add", run, value, "--row", row, "--score", score)

    assert refusal(label(3)) == (2, "score_not_found")
    score = {"name": "tone", "type": "numeric", "min": 1, "max": 5, "passAt": 4}
    assert cli("label", "define", write("tone.yaml", json.dumps(score))).exit == 0
    assert [label(6).exit, label("nice").exit, label("maybe", "outcome").exit, label(3, row=1).exit] == [2] * 4
    assert (label(3).data["passed"], queue(cli, "--score", "tone"), queue(cli)) == (False, [], [0])


@pytest.mark.slow
def test_scores_are_telemetry_or_a_persons_label_and_never_an_evaluations(remote, team):
    remote("host", "enrol", remote("host", "key").data["file"])
    run, trace = imported(remote, "-").data["runId"], "ab" * 16
    developer, reviewer = team.token("developer"), team.token("reviewer")
    robot = team.admin.tokens.create(team.admin.team.add("robot", ["reviewer"], kind="service").id).token

    def post(token, headers=None, **score):
        return team.http("POST", "/api/v2/scores", token, headers, json={"name": "outcome", "value": True} | score)

    size, row = team.size(), {"runId": run, "row": 0}
    targets = [{"traceId": trace}, {"traceId": trace, "spanId": "cd" * 8}, {"conversationId": "chat"}]
    for number, target in [*enumerate(targets), (0, targets[0])]:
        assert post(developer, {"Idempotency-Key": f"key-{number}"}, comment="marked", **target).status_code == 201
    for claim in (row, {"source": "EVAL", "traceId": trace}, {"source": "evaluation", **row}):
        assert problem(post(team.admin_token, **claim))[1] == "automated_score_refused"
    for token, score in [(developer, {"source": "human", **row}), (robot, {"source": "human", **row})]:
        assert problem(post(token, **score)) == (403, "forbidden")
    assert (problem(post(reviewer, traceId=trace))[0], post(developer).is_client_error, team.size()) == (
        403,
        True,
        size,
    )
    listed = team.http("GET", f"/api/v2/scores?traceId={trace}", team.token("viewer"))
    assert (len(listed.json()["items"]), "marked" in listed.text) == (2, False)
    assert [one.comment for one in team.admin.scores.page(conversation="chat").items] == ["marked"]
    gate = policy(ALL_PASS, preferHumanLabels=True)
    team.worker("worker", "--imports-only")
    assert remote("gate", run, "--gate", gate).exit == 1
    made = post(reviewer, source="human", **row).json()
    assert [one["by"] for one in remote("label", "list").data["labels"]] == [made["by"]]
    assert remote("gate", run, "--gate", gate).exit == 0
    team.admin.labels.add(run, {"row": 0, "value": "fail"})
    assert remote("gate", run, "--gate", gate).exit == 1
