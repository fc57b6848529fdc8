"""What holds across the rows of a run, whichever framework wrote them."""

import json

import pytest

from evalledger_host.files import hash_file
from evalledger_host.results.common.zip_archive import open_archive
from evalledger_schemas.rows import MAX_VARIANTS
from tests.support.places import INSPECT, MIXED, shared, write
from tests.support.records import bodies, counts


def promptfoo_rows(*changes):
    first = json.loads(MIXED.read_bytes())["results"]["results"][0]
    return write("rows.jsonl", "".join(json.dumps(first | change) + "\n" for change in changes))


def trials(*cached):
    responses = ({"output": "billing", "cached": one} for one in cached)
    return promptfoo_rows(*({"testIdx": number, "response": one} for number, one in enumerate(responses)))


def test_trials_that_the_cache_replayed_are_unscored_and_say_why(cli):
    file = shared("cases/results/promptfoo-cached-repeats/results.jsonl")
    backwards = write("backwards.jsonl", "\n".join(reversed(file.read_text().splitlines())))
    answer = cli("import", backwards, "--expect-cases", 5, "--out", "bundle")
    assert (answer.exit, counts(answer)) == (3, {"planned": 5, "passed": 1, "unscored": 4})
    assert ["from its cache" in row["savedAnswer"]["detail"] for row in cli("show").data["rows"]] == [True] * 4
    rows = [row for body in bodies("measurements.projected") for row in body["rows"]]
    assert [(row["cached"], row["scores"]) for row in rows if row["outcome"] == "unscored"] == [(True, {})] * 4
    assert cli("verify", "bundle").exit == 0


@pytest.mark.parametrize(
    ("cached", "scored"),
    [([True], [1]), ([True, True, True], [1]), ([True, False, True], [2]), ([False, True, False], [1, 3])],
)
def test_a_cached_trial_counts_only_as_its_cases_one_answer(cli, cached, scored):
    cli("import", trials(*cached), "--expect-cases", len(cached), "--out", "bundle")
    rows = [row for body in bodies("measurements.projected") for row in body["rows"]]
    assert [row["trial"] for row in rows if row["outcome"] == "passed"] == scored
    assert [row["trial"] for row in rows if row["scores"]] == scored


def test_an_inspect_epoch_from_the_cache_is_unscored(cli):
    with open_archive(hash_file(INSPECT, "log", 1 << 30)) as archive:
        log = archive.read("header.json")
        samples = [archive.read(name) for name in sorted(archive.members) if name.startswith("samples/")]
    replays = [sample | {"epoch": 2, "events": [{"event": "model", "cache": "read"}]} for sample in samples]
    log["eval"]["config"]["epochs"] = 2
    answer = cli("import", write("log.json", json.dumps(log | {"samples": replays + samples})))
    assert counts(answer) == counts(cli("import", INSPECT)) | {"planned": 20, "unscored": 10}


def test_variants_have_a_limit(cli):
    def with_variants(count):
        return promptfoo_rows(*({"provider": {"id": f"model-{number}"}} for number in range(count)))

    assert counts(cli("import", with_variants(MAX_VARIANTS)))["passed"] == MAX_VARIANTS
    error = cli("import", with_variants(MAX_VARIANTS + 1)).error
    assert (error["code"], "1,000 variants" in error["message"]) == ("too_large", True)
