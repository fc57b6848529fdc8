"""The dataset runner, its three kinds of subject, and the import of saved answers."""

import json

import pytest

from evalledger_host.results import collect
from tests.support.places import write
from tests.support.records import bodies, counts, ending
from tests.support.suites import configure, dataset, shell
from tests.support.upstream import REAL_KEY, honestly

CLEAN = 'id,input,output,expected_output,topic\na,"Two, or\nthree?",3,3,maths\nb,Caf\xe9?,no,yes,food\n'
LINES = [
    {"id": "a", "input": "Two, or\nthree?", "output": "3", "expected_output": "3", "topic": "maths"},
    {"id": "b", "input": "Caf\xe9?", "output": "no", "expected_output": "yes", "metadata": {"topic": "food"}},
]
SAVED = {
    "with a BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "as Unicode text": CLEAN.replace(",", "\t").replace("Two\t", "Two,").encode("utf-16"),
    "with semicolons": "sep=;\n" + CLEAN.replace(",", ";").replace("Two;", "Two,"),
    "under a title": f"Question, exported 3 May\n\n{CLEAN}",
    "with empty rows and columns": CLEAN.replace("maths\n", "maths,,\n,,,,\n\n").replace("topic", "topic,,"),
    "typed with spaces": CLEAN.replace(",", ", ").replace("Two,  ", "Two, "),
    "under other names": CLEAN.replace("id,input,output,expected_output", "ID,Question,Actual Output,Ground-Truth"),
    "joined from two files": CLEAN.replace("maths\n", "maths\nid,input,output,expected_output,topic\n"),
    "as JSONL": "\ufeff" + "\r\n\r\n".join(map(json.dumps, LINES)),
    "as a JSON list": json.dumps(LINES, indent=2),
}


def imported(command, text, *options):
    answer = command("import", write("answers.txt", text), "--expect-cases", 2, *options)
    rows = command("show", "--all").data["rows"]
    return answer, [(row["case"], row["definition"], row["outcome"], row["savedAnswer"]) for row in rows]


def test_saved_answers_give_the_same_rows_however_they_were_saved(cli):
    answer, clean = imported(cli, CLEAN, "--scorer", "equals", "--out", "bundle")
    assert (answer.exit, counts(answer)) == (1, {"planned": 2, "passed": 1, "failed": 1})
    assert (clean[1][3]["input"], clean[1][3]["metadata"]) == ("Two, or\nthree?", {"topic": "maths"})
    assert "2 rows against the native result, read again" in cli("verify", "bundle").data["checked"]
    for name, text in SAVED.items():
        assert imported(cli, text, "--scorer", "equals")[1] == clean, name


def test_saved_answers_pass_nothing_without_a_scorer_a_plan_and_an_output(cli):
    answer, _ = imported(cli, CLEAN, "--managed")
    assert (answer.exit, counts(answer), answer.data["cost"]["coverage"]) == (
        3,
        {"planned": 2, "unscored": 2},
        "unknown",
    )
    rows = [
        {"input": "a", "output": "It is 4.", "expected": 4},
        {"input": "b", "output": None, "expected": "x"},
        {"input": "c", "output": "x", "expected": "x", "error": "timeout"},
        {"input": "d", "output": "x", "expected": " "},
        {"input": "e", "output": "", "expected": "x"},
    ]
    answer = cli("import", write("a.jsonl", "\n".join(map(json.dumps, rows))), "--scorer", "contains")
    assert counts(answer) == {"planned": None, "missing": None, "passed": 1, "errored": 2, "unscored": 1, "failed": 1}
    assert "plan_unknown" in answer.codes


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("input,output\nTwo, or three?,3\n", "line 2: there are more cells than columns"),
        ('input,output\na,b\n"open,3\nb,c\n', "line 3: a quote is not closed"),
        ("question,prompt,output\na,b,c\n", "both `question` and `prompt` could be the input"),
        ("input,output,output\na,b,c\n", "two columns named `output`"),
        ("input,output\na,b\n,2 rows\n", "line 3: this row has no `input`"),
        ("input,output\nCaf\xe9,b\n".encode("cp1252"), "UTF-8"),
        ("input,expected\na,b\n", "with an `input` and an `output`"),
        ("text,output\na,b\nquestion,answer\nc,d\n", "nor saved answers"),
        ("input,output\n", "nor saved answers"),
        ('{"input": "a", "output": "b"}\n[1]\n', "line 2: expected a JSON object"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(embedded, text, words):
    answer = embedded("import", write("answers.csv", text), "--bundle-only")
    assert (answer.exit, words in answer.error["message"]) == (2, True), answer.out


def test_a_row_is_never_taken_for_the_header_nor_counted_from_two_files(cli):
    first = write("a.csv", "input,output,expected,error\na,b,c,False\nname,query,response,None\nok,ok,ok,\n")
    answer = cli("import", first, "--scorer", "equals", "--expect-cases", 3)
    assert counts(answer) == {"planned": 3, "passed": 1, "failed": 2}
    again = write("a.jsonl", '{"input": "ok", "output": "ok", "expected": "ok"}')
    assert cli("import", first, again, "--expect-cases", 4).error["code"] == "duplicate_result"


def test_an_endpoints_error_is_no_answer_and_does_not_take_the_other_rows_with_it(embedded, home, sandbox, upstream):
    replies = iter([({"error": "ok"}, 200), ({}, 500), ({"output": "no"}, 200)])
    upstream.behave = lambda call: call.send(*next(replies))
    configure(home, network=[upstream.destination])
    answer = embedded("run", dataset({"url": upstream.url}, 3, {"scorer": "contains"}), "--bundle-only")
    assert counts(answer) == {"planned": 3, "errored": 2, "failed": 1}


def test_an_endpoint_is_sent_each_input_alone_under_its_own_trace(embedded, home, sandbox, upstream):
    replies = iter([lambda call: call.send({}, 429), honestly, lambda call: call.send("ok")])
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
    upstream.behave = lambda call: call.send({"error": "too long"}, 400) if b"c1" in call.body else honestly(call)
    subject = {"model": "priced", "systemPrompt": "Be brief.", "secrets": ["MODELS_KEY"]}
    answer = embedded("run", dataset(subject, cases=2), "--bundle-only", "--out", "bundle")
    assert (ending(answer), counts(answer)) == (
        (3, "subject_error", "subject_failed"),
        {"planned": 2, "passed": 1, "errored": 1},
    )
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "c0"}]
    assert (json.loads(upstream.seen[0][3])["messages"], "too long" in answer.data["explanation"]) == (turns, True)
    assert [(call["zone"], call["upstream"]) for call in bodies("call.finished")] == [("subject", "MODELS_KEY")] * 2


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
    assert ending(embedded("run", shell(script, **limits), "--bundle-only")) == (3, status, cause)


def test_a_subject_that_cannot_start_is_named_and_not_tried_on_every_row(embedded, sandbox):
    answer = embedded("run", dataset({"command": ["absent-program"], "concurrency": 2}, cases=5_000), "--bundle-only")
    assert (ending(answer), answer.data["counts"]["planned"]) == ((3, "subject_error", "subject_failed"), 5_000)
    assert "cannot start absent-program" in answer.data["explanation"]
    assert answer.data["counts"]["missing"] > 0


def test_a_result_past_its_limit_is_no_score(embedded, sandbox, monkeypatch):
    monkeypatch.setattr(collect, "MAX_ROWS", 3)
    answer = embedded("run", shell(""), "--bundle-only")
    assert (ending(answer), answer.data["counts"]["passed"]) == ((3, "resource_exhausted", "too_large"), 0)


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
