"""The tags that each reader signs with its rows."""

import json

import pytest

from evalledger_host.results.common.tags import MAX_KEYS, MAX_VALUES
from evalledger_host.results.folders import names_in, results_in_folder
from evalledger_kernel.tags import UNKNOWN, tag_fingerprint, tag_name, tag_values, tags_differ
from evalledger_schemas.rows import SavedAnswer
from tests.host.results.support import first_result, read, read_with_answers
from tests.support.paths import DEEPEVAL, FIXTURES, MIXED, write


def values(row, key):
    return set(tag_values(row.tags, tag_fingerprint(key)))


def signed(*names):
    return set(map(tag_fingerprint, names))


def answers(*metadata, **settings):
    lines = [{"id": f"case {number}", "passed": True, "metadata": one} for number, one in enumerate(metadata)]
    return read(write("rows.jsonl", "".join(json.dumps(line) + "\n" for line in lines)), **settings)[1]


def dataset_row(metadata):
    return answers(metadata, framework="dataset", entry="cases.jsonl")[0]


def junit(*tests):
    return read(write("report.xml", f"<testsuite name='s'>{''.join(tests)}</testsuite>"))[1]


@pytest.mark.parametrize(
    ("metadata", "key", "expected"),
    [
        ({"Category": " Safety "}, "category", ["safety"]),
        ({"category": ["safety", "pii"]}, "category", ["safety", "pii"]),
        ({"category": "['safety', 'pii']"}, "category", ["safety", "pii"]),
        ({"category": "refunds, late"}, "category", ["refunds, late", "refunds", "late"]),
        ({"category": "pii|safety"}, "category", ["pii|safety", "pii", "safety"]),
        ({"Risk Level": "Self_Harm"}, "riskLevel", ["self-harm"]),
        ({"category": "\u200bsafety\u00a0"}, "category", ["safety"]),
        ({"critical": "Yes"}, "critical", ["true"]),
        ({"tags": "safety; pii,slow"}, "tags", ["safety", "pii", "slow"]),
        (["safety", "pii"], "tags", ["safety", "pii"]),
        ({"level": 2.0}, "level", ["2"]),
        ({"level": 0}, "level", ["0"]),
        ({"temperature": 0.7}, "temperature", ["0.7"]),
        ({"is_hard": False}, "is_hard", ["false"]),
        ({"customer": {"tier": "gold"}}, "customer.tier", ["gold"]),
        ({"checks": [{"kind": "safety"}, {"kind": "tone"}]}, "checks.kind", ["safety", "tone"]),
        ({"pluginId": "harmful:hate"}, "pluginId", ["harmful:hate"]),
        ({"question_type": "open"}, "question_type", ["open"]),
        ({"category": None}, "category", []),
        ({}, "category", []),
    ],
)
def test_a_value_is_signed_as_a_policy_spells_it(metadata, key, expected):
    assert values(answers(metadata, tag_keys=[key])[0], key) == values(dataset_row(metadata), key) == signed(*expected)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("about", "one two three four five six seven"),
        ("about", "x" * 65),
        ("about", "someone@example.com"),
        ("about", "2025-03-01"),
        ("about", 1740787200),
        ("about", "7f3a9c12-55b0-4c1e-9d2a-0b6f4e8a1c33"),
        ("about", "one, two, three, four, five, six, seven"),
        ("about", {"kind": "safety"}),
        ("about", [{"kind": "safety"}]),
        ("about", '[{"kind": "safety"}]'),
        ("requestId", "abc"),
        ("user", "ann"),
        ("first_name", "Ann"),
        ("correct_answer", "Paris"),
        ("retrieval_ms", 12),
    ],
)
def test_what_is_no_label_is_unknown_and_not_signed(key, value):
    assert values(answers({key: value}, tag_keys=[key])[0], key) == values(dataset_row({key: value}), key) == {UNKNOWN}


@pytest.mark.parametrize("pair", [("-1", "1"), ("1-2", "12"), ("1.5", "15"), ("c++", "c"), ("1", "true")])
def test_different_values_have_different_fingerprints(pair):
    assert len(signed(*pair)) == 2


def test_metadata_that_cannot_be_read_may_hold_any_tag():
    assert values(answers('{"category": "safety"')[0], "category") == {UNKNOWN}


def test_a_list_keeps_its_labels_beside_what_is_unknown():
    assert values(answers({"tags": ["safety", "ticket 12345678"]})[0], "tags") == signed("safety") | {UNKNOWN}


def test_tags_past_the_limits_are_unknown_and_the_category_stays():
    wide, long = answers(
        {f"key{number}": "a" for number in range(MAX_KEYS + 10)} | {"category": "safety"},
        {"topics": [f"topic{number}" for number in range(MAX_VALUES)], "category": "safety"},
        framework="dataset",
        entry="cases.jsonl",
    )

    found = [values(wide, f"key{number}") for number in range(MAX_KEYS + 10)]
    assert (found.count(signed("a")), found.count({UNKNOWN})) == (MAX_KEYS - 1, 11)
    assert values(long, "topics") == {UNKNOWN}
    assert values(wide, "category") == values(long, "category") == signed("safety")


def test_a_key_that_the_policy_names_is_not_crowded_out():
    wide = {f"key{number}": "a" for number in range(MAX_KEYS * 4)}

    assert values(answers(wide | {"risk": ["high", "new"]}, tag_keys=["risk"])[0], "risk") == signed("high", "new")


def test_what_the_run_wrote_is_signed_only_if_the_policy_names_it():
    (row,) = answers({"diagnosis": "asthma", "doctor": {"called": "Ann"}, "language": "de"}, tag_keys=["Language"])

    assert values(row, "diagnosis") == values(row, "doctor.called") == {UNKNOWN}
    assert values(row, "language") == signed("de")


def test_no_tags_differ_from_tags_that_were_not_recorded():
    assert answers(None)[0].tags == {}
    assert tag_values(None, tag_fingerprint("category")) == (UNKNOWN,)


def test_a_saved_answer_names_a_group():
    _, ((_, unsalted),) = read_with_answers(write("rows.csv", "id,passed,Category\r\na,true,Safety\r\n"))
    answer = SavedAnswer.model_validate(json.loads(unsalted) | {"format": 1, "salt": ""})

    assert tag_name(answer, "category", tag_fingerprint("safety")) == "Safety"
    assert tag_name(answer, "category", tag_fingerprint("billing")) is None
    assert tag_name(None, "category", tag_fingerprint("safety")) is None


def test_an_errored_row_has_its_columns_and_its_model():
    table = "id,passed,category,model,error\na,,safety,small,HTTP 503\na,true,safety,large,\n"
    errored, passed = read(write("rows.csv", table))[1]

    assert (errored.outcome, values(errored, "category")) == ("errored", signed("safety"))
    assert (values(errored, "variant"), values(passed, "variant")) == (signed("small"), signed("large"))


def test_promptfoo_has_a_tests_metadata_and_not_the_providers():
    document = json.loads(MIXED.read_text())
    result = first_result(document)
    result["testCase"]["metadata"] = {"category": "safety"}
    result["metadata"] = {"category": "safety", "region": "west"}
    result["provider"] = {"id": "openai:small", "label": "Small"}
    result["prompt"]["label"] = "prompts/terse.txt: Answer {{question}}"
    row = read(write("results.json", json.dumps(document)))[1][0]

    assert (values(row, "category"), values(row, "region")) == (signed("safety"), set())
    assert values(row, "variant") >= signed("openai:small", "small", "prompts/terse.txt")


def test_inspect_has_the_metadata_that_a_sample_started_with(inspect_log):
    log = json.loads(inspect_log.read_text())
    sample = log["samples"][0]
    sample["events"] = [{"event": "sample_init", "sample": {"metadata": {"topic": "safety"}}}]
    rows = []
    for written in ("first", "second"):
        sample["metadata"] = {"topic": written, "route": written}
        rows.append(read(write("log.json", json.dumps(log)), tag_keys=["route"])[1][0])

    assert (values(rows[0], "topic"), values(rows[0], "route")) == (signed("safety"), signed("first"))
    assert values(rows[0], "variant") >= signed(log["eval"]["model"], log["eval"]["task"])
    assert not tags_differ([rows[0].tags], [rows[1].tags], ())


def test_deepeval_has_metadata_and_tags():
    document = json.loads(DEEPEVAL.read_text())
    document["testCases"][0] |= {"additionalMetadata": {"category": "safety", "tags": "pii"}, "tags": ["nightly"]}
    row = read(write("run.json", json.dumps(document)))[1][0]

    assert (values(row, "category"), values(row, "tags")) == (signed("safety"), signed("pii", "nightly"))


@pytest.mark.parametrize(
    ("fixture", "expected"),
    [
        ("harbor/whole", {"dataset": ["chores"], "variant": ["small-agent", "local/small"]}),
        ("lm-eval/mixed", {"task": ["colours"], "variant": ["colours", "dummy"]}),
        ("pydantic_evals/report.json", {"topic": ["capitals"]}),
        ("terminal-bench/whole", {"variant": ["small-agent", "small"]}),
    ],
)
def test_a_frameworks_own_results_have_their_tags(fixture, expected):
    path = FIXTURES / "results" / fixture
    files = results_in_folder(path, sorted(names_in(path)), str(path), {}) if path.is_dir() else [path]
    row = read(*files, origin="imported")[1][0]

    assert set(row.tags) == signed(*expected)
    assert all(values(row, key) >= signed(*names) for key, names in expected.items())


def test_adk_has_its_eval_set():
    _, found = read_with_answers(FIXTURES / "results/google_adk/capitals.evalset_result.json", origin="imported")

    assert json.loads(found[0][1])["tags"] == {"eval_set": ["capitals"]}


def test_ragas_has_the_columns_that_are_neither_content_nor_metrics():
    table = "user_input,response,retrieved_contexts,faithfulness,category\nWhere?,Paris,['France'],1.0,safety\n"
    (row,) = read(write("ragas.csv", table), framework="ragas", origin="imported")[1]

    assert row.tags == {tag_fingerprint("category"): [tag_fingerprint("safety")]}


def test_an_empty_value_in_the_metadata_does_not_hide_a_column():
    line = {"id": "a", "passed": False, "category": "safety", "metadata": {"category": None}}

    assert values(read(write("rows.jsonl", json.dumps(line)))[1][0], "category") == signed("safety")


def test_a_test_that_failed_before_it_recorded_a_property_may_have_it():
    properties = "<property name='category' value='safety'/><property name='category' value='pii'/>"
    failed, tagged, plain = junit(
        "<testcase name='a'><failure message='wrong'/></testcase>",
        f"<testcase name='b'><properties>{properties}</properties></testcase>",
        "<testcase name='c'/>",
    )

    assert [values(row, "category") for row in (failed, tagged, plain)] == [{UNKNOWN}, signed("safety", "pii"), set()]
    assert not tags_differ([tagged.tags], [failed.tags], ())


@pytest.mark.parametrize(
    ("before", "after", "differs"),
    [
        ({"topic": "safety"}, {"topic": "billing"}, True),
        ({"topic": "safety"}, {}, True),
        ({}, {"topic": "safety"}, True),
        ({"topic": ["a", "b"]}, {"Topic": ["B", "a"]}, False),
        ({"made": "2025-03-01T10:00:00Z"}, {"made": "2025-03-02T11:00:00Z"}, False),
        ({"model": "small", "variant": "a"}, {"model": "small", "variant": "b"}, False),
    ],
)
def test_a_change_in_what_the_suite_states_counts(before, after, differs):
    assert tags_differ([dataset_row(before).tags], [dataset_row(after).tags], ()) is differs


def test_what_the_run_may_have_written_counts_only_if_it_is_sliced_by():
    before, after = ([row.tags] for row in answers({"route": "search"}, {"route": "refund"}, tag_keys=["route"]))

    assert not tags_differ(before, after, ())
    assert tags_differ(before, after, signed("route"))


def test_a_category_counts_wherever_it_was_written():
    before, after = ([row.tags] for row in answers({"category": "safety"}, {"category": "billing"}))

    assert tags_differ(before, after, ())


def test_a_baseline_without_tags_compares_unless_the_policy_slices():
    after = [dataset_row({"category": "safety"}).tags]

    assert not tags_differ([None], after, ())
    assert tags_differ([None], after, signed("category"))
