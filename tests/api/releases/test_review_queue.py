"""The review queue's order and progress, and labels that are sent more than once."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from evalledger import Client, LedgerError
from tests.support.grading_driver import judge, plan, reply_as_judge
from tests.support.releases import imported, policy

MOOD = {"name": "mood", "type": "categorical", "passAt": 1}


def categories(*labels):
    return [{"label": label, "value": value} for value, label in enumerate(labels)]


def queued(client, run, **options):
    """Returns the queue's rows, read one page for each."""
    page = client.labels.queue(run, limit=1, **options)
    rest = queued(client, run, **options | {"cursor": page.next}) if page.next else []
    return [one.row.index for one in page.items] + rest


def test_a_key_signs_one_label_however_often_and_whenever_it_is_sent(served, team):
    run, labels = imported(served.cli, "+-").data["runId"], team.admin.labels
    label, size = {"row": 1, "value": True, "comment": "close enough"}, team.size()
    with ThreadPoolExecutor(4) as pool:
        (position,) = set(pool.map(lambda _: labels.add(run, label, idempotency_key="first").position, range(4)))
    assert (labels.add(run, label, idempotency_key="same-again").position, team.size()) == (position, size + 1)

    labels.add(run, {"row": 1, "value": False})
    repeated = [labels.add(run, label, idempotency_key=key) for key in ("first", "same-again")]
    assert [(one.position, one.replaced) for one in repeated] == [(position, True)] * 2
    for change in ({"row": 0}, {"value": False}, {"comment": "another"}):
        with pytest.raises(LedgerError) as refused:
            labels.add(run, label | change, idempotency_key="first")
        assert refused.value.code == "idempotency_mismatch"
    assert team.size() == size + 2
    assert (labels.add(run, label, idempotency_key="changed-back").replaced, team.size()) == (False, size + 3)


def test_a_label_keeps_its_category_and_is_replaced_only_by_the_same_person(served, team):
    run, labels = imported(served.cli, "+-").data["runId"], team.admin.labels
    labels.define(MOOD | {"categories": categories("rude", "kind")})
    labels.add(run, {"row": 0, "score": "mood", "value": "kind"})
    with closing(Client(team.server.url, team.token("reviewer"))) as second:
        assert [queued(second, run, score="mood", unlabelled_by=by) for by in ("anyone", "me")] == [[1], [1, 0]]
        second.labels.add(run, {"row": 0, "score": "mood", "value": "rude"})
        assert queued(second, run, score="mood", unlabelled_by="me") == [1]
    labels.define(MOOD | {"categories": categories("cold", "warm")})
    labels.add(run, {"row": 0, "score": "mood", "value": "warm"})
    labels.add(run, {"row": 1, "value": "fail"})

    listed = labels.page(run, score="mood").items
    assert [(one.word, one.replaced) for one in listed] == [("kind", True), ("rude", False), ("warm", False)]
    newest = labels.page(run, row=0, newest_first=True, limit=2)
    assert newest.items + labels.page(run, row=0, newest_first=True, cursor=newest.next).items == listed[::-1]
    assert "passed, replaced  mood = kind" in served.cli.text("label", "list").out


@pytest.mark.slow
def test_the_queue_puts_the_lowest_grade_first_and_an_unknown_before_a_pass(served, team):
    def reply(call):
        grade = json.loads(call.body)["messages"][-1]["content"].partition("grade=")[2][0]
        reply_as_judge(call, json.dumps({"reasoning": "as asked", "value": int(grade)}))

    served.model.behave = reply
    served.save(judge("helpful", score={"type": "numeric", "min": 1, "max": 5, "passAt": 4}))
    served.answers(*(f"grade={grade}" for grade in "534912"), options=["--plan", served.file(plan("helpful"))])
    assert [queued(team.admin, served.run, score=score) for score in ("helpful", "outcome")] == [[4, 5, 1, 3, 2, 0]] * 2


def test_the_queue_goes_by_a_score_that_the_framework_gave(served, team):
    team.admin.labels.define({"name": "delay", "type": "numeric", "min": 0, "max": 10, "passAtMost": 3})
    served.answers(*({"output": "x", "pass": True, "scores": {"delay": delay}} for delay in (1, 9, 3, 5)))
    assert queued(team.admin, served.run, score="delay") == [1, 3, 2, 0]


def test_the_queue_starts_with_the_slice_that_the_gate_waits_for_and_counts_as_the_gate_does(served, team):
    gate = policy({"review": {"each": "topic", "min": 0.5}}, {"review": {"score": "tone", "min": 0.2}})
    rows = [("sales", False), ("sales", False), ("safety", True), ("safety", True), ("safety", False)]
    served.answers(
        *({"output": "x", "pass": passes, "metadata": {"topic": topic}} for topic, passes in rows),
        options=["--gate", gate],
    )
    run, labels = served.run, team.admin.labels

    def unmet():
        return {(one.name, quota.cases): quota.remaining for one in labels.progress(run).awaited for quota in one.unmet}

    assert unmet() == {("outcome", "in topic `sales`"): 1, ("outcome", "in topic `safety`"): 2, ("tone", None): 1}
    bounds = [one.bound for one in team.admin.runs.get(run).gate.reasons if one.code == "review_pending"]
    assert (sorted(bounds), queued(team.admin, run)) == (["1", "1", "2"], [0, 1, 4, 2, 3])
    assert not labels.progress(run).has_unread_labels
    labels.add(run, {"row": 0, "value": True})
    assert (len(unmet()), queued(team.admin, run), labels.progress(run).has_unread_labels) == (2, [4, 2, 3, 1], True)
    said = served.cli.text("label", "queue").out
    assert "in topic `safety`: 2 more (0 of 2)" in said
    assert "--score tone" in said
