"""The fixtures are runs of lm-eval 0.4.13 on small tasks, against a loopback model or its dummy one."""

import json

import pytest

from tests.host.results.support import read, read_with_answers, refusal
from tests.support.paths import FIXTURES

RUNS = FIXTURES / "results" / "lm-eval"


def files(run):
    """Returns a run's results file, and then its samples files."""
    return sorted((RUNS / run).iterdir())


RESULTS, SAMPLES = files("sums")


def outcomes(*paths, **settings):
    return [row.outcome for row in read(*paths, **settings)[1]]


def sample_lines():
    return [json.loads(line) for line in SAMPLES.read_text().splitlines()]


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def test_the_lines_of_each_filter_make_one_case():
    results, pairs = read_with_answers(SAMPLES, RESULTS)
    assert (results.planned, results.has_gaps, results.framework_version) == (3, False, "0.4.13")
    assert [row.outcome for row, _ in pairs] == ["passed", "failed", "failed"]
    row, answer = pairs[1]
    assert {name: score.value for name, score in row.scores.items()} == {
        "exact_match,strict-match": "0",
        "exact_match,flexible-extract": "1",
    }
    assert (json.loads(answer)["output"], json.loads(answer)["expected_output"]) == ("It is 7", "7")
    assert "--scorer" in results.remarks[0]


@pytest.mark.parametrize(
    ("scorer", "expected"),
    [
        ("exact_match,flexible-extract", ["passed", "passed", "failed"]),
        ("exact_match", ["passed", "failed", "failed"]),
        ("acc", ["unscored"] * 3),
    ],
)
def test_the_scorer_decides(scorer, expected):
    assert outcomes(RESULTS, SAMPLES, scorer=scorer) == expected


def test_lines_that_do_not_name_their_filter_are_taken_in_order(tmp_path):
    lines = [{key: line[key] for key in line if key not in ("filter", "metrics")} for line in sample_lines()]
    assert read(RESULTS, write_lines(tmp_path / "samples.jsonl", lines))[1] == read(RESULTS, SAMPLES)[1]


def test_a_grader_that_gives_nan_or_nothing_leaves_the_row_unscored():
    assert outcomes(*files("judged"), pass_at="0.7") == ["passed", "unscored", "unscored"]


def test_a_metric_where_lower_is_better_keeps_its_value_and_never_passes():
    _, rows = read(*files("judged"), scorer="rude")
    assert [row.scores["rude"].value for row in rows] == ["0", "1", None]
    assert {row.outcome for row in rows} == {"unscored"}


def test_a_metric_that_no_document_got_still_decides(tmp_path):
    document = json.loads(RESULTS.read_text())
    document["configs"]["sums"]["metric_list"].append({"metric": "safe", "aggregation": "mean"})
    document["higher_is_better"]["sums"]["safe"] = True
    assert outcomes(write_lines(tmp_path / "results.json", [document]), SAMPLES) == ["unscored", "failed", "failed"]


def test_perplexity_bleu_and_brier_score_are_not_scores_of_a_sample():
    results, pairs = read_with_answers(*files("mixed"))
    found = {(json.loads(answer)["metadata"]["task"], *row.scores, row.outcome == "unscored") for row, answer in pairs}
    assert found == {("colours", "acc", False), ("fluency", True), ("wording", True)}
    assert (results.planned, results.variants, len(pairs)) == (7, 3, 7)


def test_a_task_without_its_samples_file_is_missing():
    results, rows = read(*files("mixed")[:2])
    assert (results.planned, len(rows)) == (7, 2)


def test_what_a_limit_left_out_is_missing_and_the_rest_are_the_same_cases():
    results, rows = read(*files("limited"))
    assert (results.planned, rows) == (3, read(RESULTS, SAMPLES)[1][:2])


def test_a_samples_file_that_is_cut_off_after_a_line_did_not_succeed(tmp_path):
    cut_off = write_lines(tmp_path / "samples.jsonl", sample_lines()[:3])
    assert read(RESULTS, cut_off)[0].status == "cancelled"
    assert outcomes(RESULTS, cut_off) == ["unscored", "failed", "failed"]


def test_a_samples_file_that_is_cut_off_in_a_line_is_refused(tmp_path):
    (tmp_path / "samples.jsonl").write_text(SAMPLES.read_text()[:-30])
    assert refusal(RESULTS, tmp_path / "samples.jsonl").code == "truncated_result"


def test_another_models_samples_of_the_same_task_are_refused(tmp_path):
    better = write_lines(tmp_path / "samples.jsonl", [line | {"exact_match": 1.0} for line in sample_lines()])
    assert "not from the same run" in str(refusal(RESULTS, better))


def test_files_of_two_runs_are_refused():
    assert "not from the same run" in str(refusal(files("limited")[0], SAMPLES))
    assert "each describe a run" in str(refusal(RESULTS, SAMPLES, *files("judged")))
    assert refusal(RESULTS, SAMPLES, files("limited")[1]).code == "duplicate_result"


def test_either_kind_of_file_alone_is_refused_with_the_one_to_add():
    assert "--log_samples" in str(refusal(RESULTS))
    assert "results_*.json" in str(refusal(SAMPLES))


def test_a_byte_order_mark_crlf_and_empty_lines_change_nothing(tmp_path):
    for path in (RESULTS, SAMPLES):
        (tmp_path / path.name).write_text(path.read_text().replace("\n", "\n\n"), encoding="utf-8-sig", newline="\r\n")
    assert read(tmp_path / RESULTS.name, tmp_path / SAMPLES.name)[1] == read(RESULTS, SAMPLES)[1]


def test_a_file_that_fits_two_tasks_is_given_to_neither(tmp_path):
    document = json.loads(RESULTS.read_text())
    for section in ("results", "configs", "higher_is_better", "n-samples", "task_hashes"):
        document[section]["more_sums"] = document[section]["sums"]
    two_tasks = write_lines(tmp_path / "results.json", [document])
    assert "sums or more_sums" in str(refusal(two_tasks, SAMPLES))
    results, pairs = read_with_answers(two_tasks, write_lines(tmp_path / "samples.jsonl", sample_lines()[:1]))
    assert (results.status, json.loads(pairs[0][1])["metadata"]["task"]) == ("cancelled", "an unknown task")
