"""What holds across the rows of a run, whichever framework wrote them."""

import json

import pytest

from evalledger_host.results import run_results
from evalledger_schemas.rows import MAX_VARIANTS
from tests.host.results.support import first_result, read, refusal
from tests.support.paths import ALL_PASS_LINES, DEEPEVAL, INSPECT, MIXED, shared_file, write
from tests.support.records import counts, event_bodies
from tests.support.suites import edited


def promptfoo_rows(*changes):
    first = json.loads(MIXED.read_bytes())["results"]["results"][0]
    return write("rows.jsonl", "".join(json.dumps(first | change) + "\n" for change in changes))


def trials(*cached):
    responses = ({"output": "billing", "cached": one} for one in cached)
    return promptfoo_rows(*({"testIdx": number, "response": one} for number, one in enumerate(responses)))


def test_trials_that_the_cache_replayed_are_unscored_and_say_why(cli):
    file = shared_file("cases/results/promptfoo-cached-repeats/results.jsonl")
    backwards = write("backwards.jsonl", "\n".join(reversed(file.read_text().splitlines())))
    answer = cli("import", backwards, "--expect-cases", 5, "--out", "bundle")
    assert (answer.exit, counts(answer)) == (3, {"planned": 5, "passed": 1, "unscored": 4})
    assert ["from its cache" in row["savedAnswer"]["detail"] for row in cli("show").data["rows"]] == [True] * 4
    rows = [row for body in event_bodies("measurements.projected") for row in body["rows"]]
    assert [(row["cached"], row["scores"]) for row in rows if row["outcome"] == "unscored"] == [(True, {})] * 4
    assert cli("verify", "bundle").exit == 0


@pytest.mark.parametrize(
    ("cached", "scored"),
    [([True], [1]), ([True, True, True], [1]), ([True, False, True], [2]), ([False, True, False], [1, 3])],
)
def test_a_cached_trial_counts_only_as_its_cases_one_answer(cli, cached, scored):
    cli("import", trials(*cached), "--expect-cases", len(cached), "--out", "bundle")
    rows = [row for body in event_bodies("measurements.projected") for row in body["rows"]]
    assert [row["trial"] for row in rows if row["outcome"] == "passed"] == scored
    assert [row["trial"] for row in rows if row["scores"]] == scored


def test_an_inspect_epoch_from_the_cache_is_unscored(cli, inspect_log):
    log = json.loads(inspect_log.read_bytes())
    samples = log["samples"]
    replays = [sample | {"epoch": 2, "events": [{"event": "model", "cache": "read"}]} for sample in samples]
    log["eval"]["config"]["epochs"] = 2
    answer = cli("import", write("log.json", json.dumps(log | {"samples": replays + samples})))
    assert counts(answer) == counts(cli("import", INSPECT)) | {"planned": 20, "unscored": 10}


@pytest.mark.slow
def test_variants_have_a_limit(cli):
    def with_variants(count):
        return promptfoo_rows(*({"provider": {"id": f"model-{number}"}} for number in range(count)))

    assert counts(cli("import", with_variants(MAX_VARIANTS)))["passed"] == MAX_VARIANTS
    error = cli("import", with_variants(MAX_VARIANTS + 1)).error
    assert (error["code"], "1,000 variants" in error["message"]) == ("too_large", True)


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


def test_rows_have_a_limit(monkeypatch):
    monkeypatch.setattr(run_results, "MAX_ROWS", 10)
    assert len(read(DEEPEVAL)[1]) == 10
    monkeypatch.setattr(run_results, "MAX_ROWS", 9)
    assert refusal(DEEPEVAL).code == "too_large"


def test_scores_have_a_limit():
    def scored(count):
        scores = dict.fromkeys(["right_queue", *map(str, range(count - 1))], 1)
        return edited(MIXED, lambda document: first_result(document).update(namedScores=scores))

    assert len(read(scored(100))[1][0].scores) == 100
    assert refusal(scored(101)).code == "too_large"
