"""The dataset runner, and its three kinds of subject."""

import json

import pytest

from evalledger_host.results import run_results
from tests.support.records import counts, event_bodies, exit_status_cause
from tests.support.suites import configure, dataset, shell
from tests.support.upstream import REAL_KEY, reply_normally


def test_an_endpoints_error_is_no_answer_and_does_not_take_the_other_rows_with_it(embedded, home, sandbox, upstream):
    replies = iter([({"error": "ok"}, 200), ({}, 500), ({"output": "no"}, 200)])
    upstream.behave = lambda call: call.send(*next(replies))
    configure(home, network=[upstream.destination])
    answer = embedded("run", dataset({"url": upstream.url}, 3, {"scorer": "contains"}), "--bundle-only")
    assert counts(answer) == {"planned": 3, "errored": 2, "failed": 1}


def test_an_endpoint_is_sent_each_input_alone_under_its_own_trace(embedded, home, sandbox, upstream):
    replies = iter([lambda call: call.send({}, 429), reply_normally, lambda call: call.send("ok")])
    upstream.behave = lambda call: next(replies)(call)
    configure(home, fees={upstream.destination: 0}, network=[upstream.destination])
    answer = embedded("run", dataset({"url": f"{upstream.url}/ask?v=2"}, cases=2), "--bundle-only")
    assert (answer.exit, answer.data["cost"]) == (0, {"knownUsd": "0", "coverage": "complete"})
    assert [(path, json.loads(body)) for _, path, _, body in upstream.seen] == [
        ("/ask?v=2", {"input": case}) for case in ("c0", "c0", "c1")
    ]
    assert len({headers["traceparent"].split("-")[1] for _, _, headers, _ in upstream.seen}) == 2


def test_a_model_is_sent_its_system_prompt_and_an_error_is_no_answer(embedded, home, sandbox, upstream, monkeypatch):
    monkeypatch.setenv("MODELS_KEY", REAL_KEY)
    configure(home, secrets={"MODELS_KEY": {"url": f"{upstream.url}/v1", "api": "OpenAI"}})
    upstream.behave = lambda call: call.send({"error": "too long"}, 400) if b"c1" in call.body else reply_normally(call)
    subject = {"model": "priced", "systemPrompt": "Be brief.", "secrets": ["MODELS_KEY"]}
    answer = embedded("run", dataset(subject, cases=2), "--bundle-only", "--out", "bundle")
    assert (exit_status_cause(answer), counts(answer)) == (
        (3, "subject_error", "subject_failed"),
        {"planned": 2, "passed": 1, "errored": 1},
    )
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "c0"}]
    assert (json.loads(upstream.seen[0][3])["messages"], "too long" in answer.data["explanation"]) == (turns, True)
    assert [(call["zone"], call["upstream"]) for call in event_bodies("call.finished")] == [
        ("subject", "MODELS_KEY")
    ] * 2


ENDINGS = {
    "it stalls": ("sleep 600", {"callTimeoutSeconds": 1}, "timed_out", "subject_stalled"),
    "it never stops answering": ("yes", {}, "resource_exhausted", "answer_too_large"),
    "it forks": ("for n in $(seq 20); do sleep 600 & done; wait", {"maxProcesses": 10},
                 "resource_exhausted", "process_limit"),
    "it fills the disk": ("for n in $(seq 9); do head -c 900000 /dev/zero > /tmp/$n; done; sleep 600",
                          {"maxOutputMb": 5}, "resource_exhausted", "output_limit"),
}  # fmt: skip


@pytest.mark.parametrize(("script", "limits", "status", "cause"), ENDINGS.values(), ids=ENDINGS)
def test_a_subject_is_held_to_the_attempts_limits(embedded, sandbox, script, limits, status, cause):
    assert exit_status_cause(embedded("run", shell(script, **limits), "--bundle-only")) == (3, status, cause)


@pytest.mark.slow
def test_a_subject_that_cannot_start_is_named_and_not_tried_on_every_row(embedded, sandbox):
    answer = embedded("run", dataset({"command": ["absent-program"], "concurrency": 2}, cases=5_000), "--bundle-only")
    assert (exit_status_cause(answer), answer.data["counts"]["planned"]) == (
        (3, "subject_error", "subject_failed"),
        5_000,
    )
    assert "cannot start absent-program" in answer.data["explanation"]
    assert answer.data["counts"]["missing"] > 0


def test_a_result_past_its_limit_is_no_score(embedded, sandbox, monkeypatch):
    monkeypatch.setattr(run_results, "MAX_ROWS", 3)
    answer = embedded("run", shell(""), "--bundle-only")
    assert (exit_status_cause(answer), answer.data["counts"]["passed"]) == ((3, "resource_exhausted", "too_large"), 0)


@pytest.mark.parametrize(
    ("subject", "runner", "words"),
    [
        ({"concurrency": 4}, {}, "needs a subject with a `command`"),
        ({"command": ["python agent.py"]}, {}, "put a comma between its words"),
        ({"command": ["cat"], "url": "http://a"}, {}, "or else a `url`"),
        ({"command": ["cat"], "paths": ["."]}, {}, "must not see it"),
        ({"command": ["cat"], "packages": ["./x"]}, {}, "not a package's name"),
        ({"command": ["cat"], "network": ["localhost"]}, {}, "from 1024 up"),
        ({"command": ["cat"], "env": {"MY_API_KEY": "sk-123"}}, {}, "looks like a secret"),
        ({"url": "https://a/?api_key=sk-123"}, {}, "looks like a secret"),
        ({"model": "m"}, {}, "say where the model is"),
        ({"command": ["cat"]}, {"version": "1"}, "remove `version`"),
        ({"command": ["cat"]}, {"scorer": "judge"}, "equals or contains"),
    ],
)
def test_a_dataset_workflow_that_cannot_run_is_refused(embedded, subject, runner, words):
    answer = embedded("validate", dataset(subject, runner=runner))
    assert (answer.exit, words in answer.error["message"], "sk-123" in answer.out) == (2, True, False)


def test_the_subjects_settings_are_its_own_and_what_it_may_reach_is_the_suites(embedded):
    def digests(**subject):
        data = embedded("pack", dataset({"command": ["cat"], **subject})).data
        return data["suite"], data["subject"]

    suite, subject = digests()
    assert [(one[0] == suite, one[1] == subject) for one in (digests(command=["tac"]), digests(network=["a.b"]))] == [
        (True, False),
        (False, True),
    ]
