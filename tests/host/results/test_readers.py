import io
import json
import struct
import zipfile
import zlib
from pathlib import Path

import pytest

from evalledger_host.files import hash_file
from evalledger_host.results import collect
from evalledger_host.results.collect import framework_of, read_results
from evalledger_host.results.common import zip_archive
from evalledger_host.results.common.zip_archive import open_archive, zstd
from evalledger_kernel.cases import key_of_name
from evalledger_kernel.errors import BadInputError
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite
from tests.support.places import ALL_PASS_LINES, CANCELLED, DEEPEVAL, INSPECT, MIXED, shared, write
from tests.support.suites import edited


def hashed(path):
    return hash_file(Path(path), str(path), 1 << 32)


def read(*paths, **settings):
    """The results, and their rows in the files' order."""
    files = list(map(hashed, paths))
    suite = PinnedSuite(runner=PinnedRunner(framework=framework_of(files), **settings))
    with read_results(files, suite) as results:
        return results, sorted((row for row, _ in results.rows), key=lambda row: row.index)


def refusal(*paths):
    with pytest.raises(BadInputError) as raised:
        read(*paths)
    return raised.value


@pytest.fixture
def inspect_log():
    """The real log, as one JSON document that a test can edit."""
    with open_archive(hashed(INSPECT)) as archive:
        samples = [archive.read(name) for name in sorted(archive.members) if name.startswith("samples/")]
        return write("log.json", json.dumps(archive.read("header.json") | {"samples": samples}))


def first_result(document):
    return document["results"]["results"][0]


SAVED_AS = {
    "with a BOM": lambda text: text.encode("utf-8-sig"),
    "with CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "by PowerShell": lambda text: text.encode("utf-16"),
    "with empty lines": lambda text: b"\n" + text.replace("\n", "\n\n").encode(),
    "without a last newline": lambda text: text.rstrip("\n").encode(),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("source", [MIXED, ALL_PASS_LINES, DEEPEVAL], ids=lambda path: path.name)
def test_a_file_is_known_by_its_content_however_it_was_saved(source, save):
    assert read(write("results.eval", save(source.read_bytes().decode())))[1] == read(source)[1] != []


def test_the_order_of_keys_does_not_matter(inspect_log):
    for source in (MIXED, DEEPEVAL, inspect_log):
        results, rows = read(write("sorted", json.dumps(json.loads(source.read_bytes()), sort_keys=True)))
        assert (results.planned, rows) == (read(source)[0].planned, read(source)[1])


def test_a_row_keeps_its_scores_tokens_latency_and_cost():
    row = read(shared("results/promptfoo/cost_known.json"))[1][0]
    assert (row.case, row.scores["right_queue"].value, row.scores["right_queue"].passed) == (
        key_of_name("T01"),
        "1",
        True,
    )
    assert (row.input_tokens, row.output_tokens, row.latency_ms, row.cost_usd) == (100, 10, 37, "0.000021")


def test_a_known_zero_an_unknown_and_a_replay_are_three_things():
    rows = read(shared("results/promptfoo/cost_partial.json"))[1]
    costs = sorted(((row.cost_usd, row.cost_complete) for row in rows), key=str)
    assert costs == [("0", True)] * 2 + [("0.002", True)] * 6 + [(None, False)] * 2
    replayed = read(shared("results/promptfoo/cached.jsonl"))[1]
    assert {(row.cached, row.cost_usd, row.latency_ms) for row in replayed} == {(True, None, None)}


def test_a_judge_makes_a_priced_promptfoo_row_incomplete():
    def judged(document):
        first_result(document)["response"]["cost"] = 0.5
        first_result(document)["gradingResult"]["tokensUsed"]["total"] = 110

    row = read(edited(MIXED, judged))[1][0]
    assert (row.cost_usd, row.cost_complete) == ("0.5", False)


def test_an_inspect_replay_is_marked(inspect_log):
    def replayed(document):
        document["samples"][0] |= {
            "events": [{"event": "model", "cache": "read"}],
            "model_usage": {"m": {"total_cost": 0.0}},
        }

    row = read(edited(inspect_log, replayed))[1][0]
    assert (row.cached, row.cost_complete) == (True, False)


@pytest.mark.parametrize(
    "fault", [{"metadata": {"graderError": True}}, {"reason": "Python code execution failed: KeyError"}]
)
def test_a_grader_fault_is_an_error_even_on_a_row_that_passed_and_its_zero_is_no_score(fault):
    path = edited(MIXED, lambda document: first_result(document)["gradingResult"]["componentResults"][0].update(fault))
    row = read(path)[1][0]
    assert (row.outcome, row.scores["right_queue"].value, row.scores["right_queue"].passed) == ("errored", None, None)


@pytest.mark.parametrize(
    ("value", "pass_at", "outcome"),
    [
        ("C", "2", "passed"),
        (True, "1", "passed"),
        (1, "1", "passed"),
        (0.7, "0.7", "passed"),
        (0.9999999999999999, "1", "failed"),
        ("P", "1", "failed"),
        ("I", "0", "failed"),
        ("N", "0", "failed"),
        (False, "0", "failed"),
        (float("nan"), "0", "unscored"),
        (float("inf"), "0", "unscored"),
        (None, "0", "unscored"),
        ("great", "0", "unscored"),
        ({"a": 1}, "0", "passed"),
        ({}, "0", "unscored"),
        (["C"], "0", "unscored"),
    ],
)
def test_what_passes_in_inspect(inspect_log, value, pass_at, outcome):
    path = edited(inspect_log, lambda document: document["samples"][0]["scores"]["match"].update(value=value))
    assert read(path, pass_at=pass_at)[1][0].outcome == outcome


def test_a_second_scorer_does_not_stand_in_for_the_first_and_an_error_voids_a_score(inspect_log):
    def change(document):
        document["samples"][0]["scores"] = {"other": {"value": "C"}}
        document["samples"][1]["error"] = {"message": "boom"}

    rows = read(edited(inspect_log, change))[1]
    assert [(row.outcome, list(row.scores)) for row in rows[:2]] == [("unscored", ["other"]), ("errored", [])]


def test_a_cases_key_survives_reordering_and_renumbering(inspect_log):
    def numbered(document, step):
        document["samples"] = [sample | {"id": at} for at, sample in enumerate(document["samples"][::step], 1)]
        document["eval"]["dataset"]["sample_ids"] = list(range(1, 11))

    def unnamed(document, step):
        document["testCases"] = [
            case | {"name": f"test_case_{at}"} for at, case in enumerate(document["testCases"][::step])
        ]

    for source, change in ((inspect_log, numbered), (DEEPEVAL, unnamed)):
        forward, backward = (read(edited(source, lambda d, c=change, s=step: c(d, s)))[1] for step in (1, -1))
        assert [row.case for row in forward] == [row.case for row in reversed(backward)]
        assert len({row.case for row in forward}) == 10


def test_an_edited_case_keeps_its_key_and_changes_its_definition():
    before = read(DEEPEVAL)[1][0]
    after = read(edited(DEEPEVAL, lambda document: document["testCases"][0].update(expectedOutput="other")))[1][0]
    assert (before.case == after.case, before.definition == after.definition) == (True, False)


def test_providers_and_prompts_make_variants_and_occurrence_makes_trials():
    results, rows = read(shared("results/promptfoo/matrix.json"))
    assert (len({row.case for row in rows}), len({row.variant for row in rows}), results.rows.trials) == (3, 4, 2)
    assert sorted(row.trial for row in rows) == [1] * 12 + [2] * 12


@pytest.mark.parametrize(
    ("change", "planned"),
    [
        pytest.param(lambda config: None, 10, id="a filter"),
        pytest.param(lambda config: config["providers"].append("echo"), 20, id="a filtered provider"),
        pytest.param(lambda config: config["tests"][0]["vars"].update(text=["a", "b", "c"]), 12, id="expanding vars"),
        pytest.param(lambda config: config.update(defaultTest={"vars": {"tone": ["a", "b"]}}), 20, id="default vars"),
        pytest.param(lambda config: config["tests"][0].update(options={"repeat": 3}), 12, id="a test's own repeat"),
        pytest.param(lambda config: config["tests"].append("file://more.csv"), None, id="some tests elsewhere"),
        pytest.param(lambda config: config.update(tests="file://tests.csv"), None, id="all tests elsewhere"),
    ],
)
def test_promptfoos_plan_is_its_config_where_that_lists_the_tests_else_unknown(change, planned):
    def four_rows(document):
        del document["results"]["results"][4:]
        change(document["config"])

    assert read(edited(MIXED, four_rows))[0].planned == planned


def test_shards_of_one_inspect_run_share_a_plan_and_other_tasks_add_to_it(inspect_log):
    def shard(part, task="tickets"):
        def change(document):
            document["samples"], document["eval"]["task"] = document["samples"][part], task

        return edited(inspect_log, change, f"{task}{part.start}.json")

    assert read(shard(slice(0, 4)), shard(slice(4, 10)))[0].planned == 10
    assert read(inspect_log, shard(slice(0, 10), "other"))[0].planned == 20
    assert read(shard(slice(0, 10), "other"), CANCELLED)[0].status == "cancelled"


def test_a_row_given_twice_cannot_pad_a_run(inspect_log):
    assert refusal(write("twice.jsonl", ALL_PASS_LINES.read_bytes() * 2)).code == "duplicate_result"
    assert refusal(INSPECT, inspect_log).code == "duplicate_result"


def test_two_runs_of_the_same_cases_are_not_one_longer_run(inspect_log):
    rerun = write("rerun.jsonl", ALL_PASS_LINES.read_bytes().replace(b'"testIdx":', b'"testIdx":1'))
    assert refusal(ALL_PASS_LINES, rerun).code == "duplicate_result"

    def half(first_id):
        def change(document):
            document["samples"] = [sample | {"id": at} for at, sample in enumerate(document["samples"][:5], first_id)]

        return edited(inspect_log, change, f"{first_id}.json")

    assert refusal(half(1), half(6)).code == "duplicate_result"


def test_samples_that_look_the_same_are_still_as_many_cases(inspect_log):
    def alike(document):
        first = document["samples"][0]
        document["samples"] = [first | {"id": at, "epoch": epoch} for at in range(1, 6) for epoch in (2, 1)]
        document["eval"]["config"]["epochs"] = 2

    rows = read(edited(inspect_log, alike))[1]
    assert [(row.twin, row.trial) for row in rows] == [(twin, trial) for twin in range(1, 6) for trial in (2, 1)]


def test_providers_with_one_label_and_tests_written_twice_are_not_trials_of_each_other():
    def alike(document):
        first = first_result(document)
        document["results"]["results"] = [first, first | {"promptIdx": 1}, first | {"testIdx": 1}]

    rows = read(edited(MIXED, alike))[1]
    assert sorted((row.twin, row.trial) for row in rows) == [(1, 1), (1, 1), (2, 1)]
    assert len({row.variant for row in rows}) == 2


def test_deepeval_metrics_that_share_a_name_must_all_pass():
    def twice(document):
        metrics = document["testCases"][0]["metricsData"]
        metrics.append(metrics[0] | {"score": 0.0, "success": False})

    row = read(edited(DEEPEVAL, twice))[1][0]
    assert (row.outcome, row.scores["Right queue"].value, row.scores["Right queue"].passed) == ("failed", "0.5", False)


def test_a_deepeval_case_under_other_metrics_is_not_a_further_trial():
    def again(document):
        first = document["testCases"][0]
        other = first | {"order": 2, "metricsData": [first["metricsData"][0] | {"name": "Tone"}]}
        document["testCases"] = [first, first | {"order": 1}, other]

    assert [row.trial for row in read(edited(DEEPEVAL, again))[1]] == [1, 2, 1]


def test_numbers_name_cases_only_where_they_cannot_be_positions(inspect_log):
    def numbered(numbers):
        def change(document):
            document["eval"]["dataset"]["sample_ids"] = numbers
            document["samples"] = [sample | {"id": at} for at, sample in zip(numbers, document["samples"], strict=True)]

        return read(edited(inspect_log, change))[1][0].case

    assert numbered(list(range(1, 11))) == numbered([*range(1, 10), 100]) != key_of_name("1")
    assert numbered(list(range(501, 511))) == key_of_name("501")


def test_rows_have_a_limit(monkeypatch):
    monkeypatch.setattr(collect, "MAX_ROWS", 10)
    assert len(read(DEEPEVAL)[1]) == 10
    monkeypatch.setattr(collect, "MAX_ROWS", 9)
    assert refusal(DEEPEVAL).code == "too_large"


def test_scores_have_a_limit():
    def scored(count):
        scores = dict.fromkeys(["right_queue", *map(str, range(count - 1))], 1)
        return edited(MIXED, lambda document: first_result(document).update(namedScores=scores))

    assert len(read(scored(100))[1][0].scores) == 100
    assert refusal(scored(101)).code == "too_large"


def archive_of(packed, method, size, checksum=0):
    """One member, `header.json`, whose headers may say anything."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("header.json", packed)
    data = bytearray(buffer.getvalue())
    entry = data.rindex(b"PK\x01\x02")
    struct.pack_into("<H", data, entry + 10, method)
    struct.pack_into("<III", data, entry + 16, checksum, len(packed), size)
    return write("made.eval", bytes(data))


def test_a_member_in_several_frames_is_read_whole(inspect_log):
    text = inspect_log.read_bytes()
    frames = zstd.compress(text[:100]) + zstd.compress(text[100:])
    assert read(archive_of(frames, 93, len(text), zlib.crc32(text)))[0].planned == 10
    assert "checksum" in refusal(archive_of(frames, 93, len(text))).message


def test_an_archive_that_inflates_past_a_limit_is_refused_whether_or_not_it_says_so(monkeypatch):
    megabyte = zstd.compress(b" " * (1 << 20))
    assert "past the limit of 134,217,728" in refusal(archive_of(megabyte * 200, 93, 200 << 20)).message
    assert "past the size that the archive states" in refusal(archive_of(megabyte * 50_000, 93, 100)).message
    deflated = zlib.compress(b" " * (1 << 20), wbits=-15)
    assert "past the size that the archive states" in refusal(archive_of(deflated, 8, 100)).message
    monkeypatch.setattr(zip_archive, "MAX_TOTAL_BYTES", 50_000)
    assert "past the limit of 50,000" in refusal(INSPECT).message
