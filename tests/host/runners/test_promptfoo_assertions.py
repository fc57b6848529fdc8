"""Every type of assertion that the pinned Promptfoo has, in one run, with its grader healthy, failing and silent."""

import json
import shutil
from typing import NamedTuple

import pytest

from evalledger_kernel.rows import key_of_name
from tests.host.results.support import read
from tests.support.paths import FIXTURES, program, write
from tests.support.records import artifacts
from tests.support.suites import VERSIONS, configure, workflow

pytestmark = pytest.mark.slow

HEALTHY, FAULTY = ("agrees", "disagrees"), ("failing", "silent")
ANSWER = "Paris is in France."
ANOTHER = {"type": "contains", "value": ANSWER[0]}
BROKEN = {"transform": "output.no.such.member"}
SPANS = {"pattern": "*", "max": 100_000}

# What each needs beside its type. Promptfoo works these out itself, so they fail only by throwing.
COMPUTED = {
    **{name: {"value": ANSWER} for name in ("bleu", "contains", "equals", "gleu", "icontains", "levenshtein")},
    **{name: {"value": ANSWER} for name in ("regex", "rouge-n", "starts-with")},
    **{name: {"value": ["Paris"]} for name in ("contains-all", "contains-any", "icontains-all", "icontains-any")},
    **{name: {} for name in ("contains-html", "contains-json", "contains-xml", "is-html", "is-json", "is-xml")},
    **{name: {} for name in ("guardrails", "is-refusal", "is-valid-function-call", "is-valid-openai-function-call")},
    **{name: {"threshold": 100_000} for name in ("cost", "latency", "perplexity", "perplexity-score")},
    "finish-reason": {"value": "stop"},
    "is-valid-openai-tools-call": {},
    "max-score": {},
    "skill-used": {"value": "look"},
    "tool-call-f1": {"value": ["look"]},
    "trace-error-spans": {"value": {"max_count": 0}},
    "trace-span-count": {"value": SPANS},
    "trace-span-duration": {"value": SPANS},
    "trajectory:step-count": {"value": {"max": 9}},
    "trajectory:tool-args-match": {"value": {"name": "look", "args": {}}},
    "trajectory:tool-sequence": {"value": ["look"]},
    "trajectory:tool-used": {"value": "look"},
    "word-count": {"value": 4},
}
NEEDS_MORE_THAN_AN_OUTPUT = ("cost", "finish-reason", "guardrails", "perplexity", "perplexity-score")
JUDGED = {
    **{name: {"value": "is right"} for name in ("agent-rubric", "llm-rubric", "search-rubric", "g-eval")},
    **{name: {"value": "is right"} for name in ("factuality", "model-graded-factuality", "model-graded-closedqa")},
    **{name: {"value": "is right"} for name in ("select-best", "trajectory:goal-success")},
    **{name: {"threshold": 0.5} for name in ("answer-relevance", "context-faithfulness", "context-relevance")},
    **{f"similar{measure}": {"value": "unlike"} for measure in ("", ":cosine", ":dot", ":euclidean")},
    "classifier": {"value": "kind", "threshold": 0.5},
    "context-recall": {"value": ANSWER, "threshold": 0.5},
    "conversation-relevance": {},
    "moderation": {},
}
SCRIPTS = {
    "javascript": {"agrees": "true", "disagrees": "false", "failing": "output.no.such", "silent": "undefined"},
    "python": {"agrees": "True", "disagrees": "False", "failing": "1 / 0", "silent": "None"},
}
# These need a key, an optional package, a Ruby or a person. The run has none, so their graders can only fail.
UNAVAILABLE = {
    "contains-sql": {},
    "human": {},
    "is-sql": {},
    "meteor": {"value": ANSWER},
    "pi": {"value": "is right"},
    "ruby": {"value": "raise 'broken'"},
}
COMPARISONS = ("select-best", "max-score")
WEBHOOK_REPLIES = {
    "/agrees": ({"pass": True}, 200),
    "/disagrees": ({"pass": False}, 200),
    "/failing": ({}, 500),
    "/silent": ({"remark": "unsure"}, 200),
}


class Grader(NamedTuple):
    """`mode` is what its grader does; `computes` is a healthy one whose verdict the test does not set."""

    assertion: dict
    mode: str
    variables: dict | None = None


def judge(mode):
    return {"id": "file://judge.mjs", "config": {"mode": mode}}


def graders(webhook):
    for name, settings in COMPUTED.items():
        yield Grader({"type": name, **settings}, "computes", {"tool": "tool" in name})
        if name not in COMPARISONS:
            yield Grader({"type": name, **settings, **BROKEN}, "failing")
    for name in NEEDS_MORE_THAN_AN_OUTPUT:
        yield Grader({"type": name, **COMPUTED[name]}, "silent", {"bare": True})
    for name, settings in UNAVAILABLE.items():
        yield Grader({"type": name, **settings}, "failing")
    yield Grader({"type": "regex", "value": "("}, "failing")
    for mode in (*HEALTHY, *FAULTY):
        yield Grader({"type": "webhook", "value": f"{webhook}/{mode}"}, mode)
        for name, settings in JUDGED.items():
            yield Grader({"type": name, **settings, "provider": judge(mode)}, mode)
        for name, code in SCRIPTS.items():
            yield Grader({"type": name, "value": code[mode]}, mode)
    for mode in FAULTY:
        yield Grader({"type": "python", "value": f"file://grader.py:{mode}"}, mode)
        yield Grader({"type": "javascript", "value": f"file://grader.mjs:{mode}"}, mode)
    yield Grader({"type": "contains", "value": "file://grader.py:failing"}, "failing")


def placings(assertion):
    """The ways to use an assertion in a test. All but the first can hide its failure."""
    name = assertion["type"]
    yield "plain", {"assert": [assertion, {"type": "javascript", "value": "true"}]}
    yield "under a threshold", {"threshold": 0.1, "assert": [assertion, ANOTHER]}
    if name not in (*COMPARISONS, "human"):
        yield "negated", {"assert": [assertion | {"type": f"not-{name}"}]}
        yield "weightless", {"assert": [assertion | {"weight": 0}, ANOTHER]}
        yield "in a set", {"assert": [{"type": "assert-set", "threshold": 0.1, "assert": [assertion, ANOTHER]}]}


def suite_tests(webhook):
    tests = []
    for number, (assertion, mode, variables) in enumerate(graders(webhook)):
        name = assertion["type"]
        for placing, test in placings(assertion | {"metric": "own"}):
            test["description"] = f"{number}: {name}, {mode}, {placing}"
            test["vars"] = {"answer": ANSWER, "query": "Where is Paris?", "context": ANSWER, **(variables or {})}
            test["prompts"] = ["first", "second"] if name in COMPARISONS else ["first"]
            test["metadata"] = {"type": name, "mode": mode, "placing": placing}
            test["metadata"]["tracingEnabled"] = name.startswith(("trace-", "trajectory:"))
            tests.append(test)
    return tests


def is_right(row, result):
    about, own = result["testCase"]["metadata"], row.scores.get("own")
    if about["mode"] in FAULTY:
        return row.outcome == "errored" and (own is None or (own.value, own.passed) == (None, None))
    if row.outcome != ("passed" if result["success"] else "failed") or None in (own.value, own.passed):
        return False
    is_told = about["mode"] in HEALTHY and about["placing"] != "negated" and result["promptIdx"] == 0
    return not is_told or own.passed == (about["mode"] == "agrees")


def misread(document, modes):
    results = document["results"]["results"]
    rows = read(write("result.json", json.dumps(document)))[1]
    assert [row.case for row in rows] == [key_of_name(result["testCase"]["description"]) for result in results]
    chosen = [pair for pair in zip(rows, results, strict=True) if pair[1]["testCase"]["metadata"].get("mode") in modes]
    assert chosen
    return [f"{one['testCase']['description']}: {row.outcome}" for row, one in chosen if not is_right(row, one)]


def test_a_grade_counts_and_a_fault_does_not_for_every_type_of_assertion(embedded, home, sandbox, upstream):
    program("node")
    upstream.behave = lambda call: call.send(*WEBHOOK_REPLIES[call.path])
    configure(home, network=[upstream.destination])
    shutil.copytree(FIXTURES / "promptfoo-types", "suite")
    tests = suite_tests(upstream.url)
    write("suite/tests.json", json.dumps(tests))
    runner = {"framework": "promptfoo", "version": VERSIONS["promptfoo"], "entry": "config.mjs"}
    settings = {"network": [upstream.destination], "env": {"PROMPTFOO_TRACE_FETCH_MAX_ATTEMPTS": "1"}}
    answer = embedded("run", workflow(runner, **settings), "--bundle-only", "--out", "bundle")
    counts = answer.data["counts"]
    assert (counts["planned"], counts["missing"]) == (sum(len(test["prompts"]) for test in tests) + 1, 0), answer.out
    assert embedded("verify", "bundle").data["counts"] == counts

    text = next(artifact for artifact in artifacts("result") if b'"evalId"' in artifact[:100]).decode()
    document = json.loads(text)
    *tested, last = [result["testCase"]["metadata"] for result in document["results"]["results"]]
    assert {about["type"] for about in tested} == set(last["types"])
    assert misread(document, ("computes", *HEALTHY, *FAULTY)) == []

    # The same file, as Promptfoo writes it when nothing watches.
    unwatched = json.loads(text, object_hook=lambda found: {k: v for k, v in found.items() if k != "evalledger"})
    assert misread(unwatched, ("failing",)) == []
    assert [one for one in misread(unwatched, ("computes", *HEALTHY)) if "weightless" not in one] == []
