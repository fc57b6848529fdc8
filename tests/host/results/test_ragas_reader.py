"""Reads tables that Ragas 0.4.3 and 0.1.21 wrote. The subject is wrong on Australia, and the judge raised on Peru."""

import json

import pytest

from evalledger_host.results.run_results import framework_of
from evalledger_schemas.errors import BadInputError
from tests.host.results.support import hashed, read, read_with_answers, refusal
from tests.support.paths import FIXTURES, write

RAGAS = FIXTURES / "results" / "ragas"
PLAIN = RAGAS / "plain.csv"


def outcomes(path, **settings):
    return [row.outcome for row in read(path, **settings)[1]]


def table(header, *rows):
    lines = [f"question {number},answer,{cells}" for number, cells in enumerate(rows)]
    return write("ragas.csv", "\n".join([f"user_input,response,{header}", *lines]))


def test_a_pass_mark_decides_the_rows_and_an_empty_cell_is_unknown():
    results, rows = read(PLAIN, pass_at="0.8")

    assert [row.outcome for row in rows] == ["passed", "failed", "unscored"]
    assert [row.scores["faithfulness"].value for row in rows] == ["1", "0", None]
    assert results.planned is None


def test_without_a_pass_mark_scores_have_values_and_no_row_passes():
    results, rows = read(PLAIN)

    assert {row.outcome for row in rows} == {"unscored"}
    assert (rows[0].scores["faithfulness"].value, rows[0].scores["faithfulness"].passed) == ("1", None)
    assert "--pass-at" in results.remarks[0]


@pytest.mark.parametrize("name", ["indexed.csv", "records.json", "lines.jsonl", "old_names.csv"])
def test_every_way_to_save_the_table_gives_the_same_rows(name):
    assert read(RAGAS / name, pass_at="0.8")[1] == read(PLAIN, pass_at="0.8")[1]


def test_a_table_that_a_spreadsheet_saved_gives_the_same_rows():
    clean = read(table("faithfulness", "0.85", "0.5", ""), pass_at="0.8")[1]
    saved = (
        "\ufeffNightly run\r\n\r\nUser Input;RESPONSE;Faithfulness\r\n"
        "question 0;answer;0,85\r\n;;\r\nquestion 1;answer;0,5\r\nquestion 2;answer;#N/A\r\n"
    )

    assert read(write("saved.csv", saved), pass_at="0.8")[1] == clean


def test_only_the_named_metrics_decide():
    path = table("faithfulness,factual_correctness(mode=f1)", ",1", "1,0.9")

    assert outcomes(path, scorer="factual_correctness") == ["passed", "failed"]


def test_a_scorer_that_the_table_lacks_is_refused_with_the_names_that_it_has():
    with pytest.raises(BadInputError, match=r"no metric `recall`.*`faithfulness`, `context_recall`"):
        read(PLAIN, scorer="recall")


def test_a_metric_of_the_users_own_that_always_raised_keeps_rows_from_passing():
    assert outcomes(table("faithfulness,politeness", "1,"), pass_at="0.5") == ["unscored"]
    assert outcomes(table("faithfulness,notes,latency", "1,,12"), pass_at="0.5") == ["passed"]


def test_noise_passes_when_it_is_low():
    path = table("noise_sensitivity(mode=relevant)", "0.2", "0.9")

    assert outcomes(path, pass_at="0.8") == ["passed", "failed"]


def test_the_worst_grade_of_a_rubric_is_not_taken_for_full_marks():
    path = table("faithfulness,domain_specific_rubrics", "1,1")

    with pytest.raises(BadInputError, match="not on a scale from 0 to 1"):
        read(path, pass_at="0.8")
    assert outcomes(path, scorer="domain_specific_rubrics", pass_at="4") == ["failed"]


def test_a_discrete_metric_needs_no_pass_mark_and_hides_no_empty_cell():
    path = table("faithfulness,correctness", "0.5,pass", "0.5,fail", ",pass", "0.5,")

    assert outcomes(path) == ["passed", "failed", "unscored", "unscored"]


def test_a_row_without_a_response_or_with_an_error_is_errored():
    path = write("ragas.csv", "user_input,response,context_recall,error\na,,1,\nb,answer,1,timeout\nc,answer,1,\n")

    assert outcomes(path, pass_at="0.5") == ["errored", "errored", "passed"]


def test_a_case_stays_the_same_when_other_contexts_are_retrieved_and_not_when_the_pass_mark_moves():
    other = write("other.csv", PLAIN.read_text().replace("a large city", "an old city"))
    before, after = read(PLAIN, pass_at="0.8")[1][0], read(other, pass_at="0.5")[1][0]

    assert (before.case, before.definition) == (after.case, after.definition)
    assert before.grader != after.grader


def test_a_conversation_is_known_by_what_the_user_said():
    _, pairs = read_with_answers(RAGAS / "conversations.csv", pass_at="0.5")
    answer = json.loads(pairs[1][1])

    assert [row.outcome for row, _ in pairs] == ["passed", "failed"]
    assert (answer["input"], answer["output"][0]["content"]) == (["What is the capital of Australia?"], "Sydney")
    assert [row for row, _ in pairs] == read(RAGAS / "conversations.jsonl", pass_at="0.5")[1]


def test_an_experiment_leaves_out_the_case_that_raised_which_a_stated_plan_finds():
    results, rows = read(RAGAS / "experiment.csv", scorer="correctness")

    assert [row.outcome for row in rows] == ["failed", "passed", "passed"]
    assert results.planned is None


def test_a_table_with_no_input_is_known_by_its_references():
    _, rows = read(write("ragas.csv", "response,reference,exact_match\na,a,1.0\nb,c,0.0\n"), scorer="exact_match")

    assert [row.outcome for row in rows] == ["passed", "failed"]
    assert rows[0].case != rows[1].case


@pytest.mark.parametrize(
    ("header", "framework"),
    [
        ("user_input,retrieved_contexts,response,politeness", "ragas"),
        ("question,answer,ground_truth,faithfulness", "ragas"),
        ("user_input,retrieved_contexts,response,reference", "dataset"),
        ("input,output,expected,faithfulness", "dataset"),
        ("question,answer,faithfulness,passed", "dataset"),
        ("question,answer,expected,exact_match", "dataset"),
    ],
)
def test_only_a_table_with_the_columns_of_ragas_is_taken_for_one(header, framework):
    assert framework_of([hashed(write("table.csv", f"{header}\na,b,1,1\n"))]) == framework


def test_a_table_that_was_saved_by_column_is_refused_with_the_remedy():
    assert 'orient="records"' in str(refusal(RAGAS / "columns.json"))


def test_a_file_that_is_cut_off_is_refused():
    assert refusal(write("cut.json", (RAGAS / "records.json").read_bytes()[:-40])).code == "truncated_result"


def test_a_row_that_is_cut_off_between_its_cells_does_not_pass():
    assert outcomes(table("faithfulness,context_recall", "1,1", "1"), pass_at="0.5") == ["passed", "unscored"]


def test_a_metric_that_no_row_reaches_keeps_the_rows_from_passing():
    assert outcomes(table("faithfulness,context_recall", "1"), pass_at="0.5") == ["unscored"]


def test_a_table_whose_answers_are_to_be_compared_is_saved_answers():
    path = write("answers.csv", "question,answer,ground_truth,faithfulness\nq,a,a,0.5\nr,a,b,1\n")
    assert (framework_of([hashed(path)]), framework_of([hashed(path)], scorers=["equals"])) == ("ragas", "dataset")
    assert outcomes(path, framework="dataset", scorer="equals") == ["passed", "failed"]
    assert outcomes(PLAIN, framework="dataset", scorer="contains") == ["passed", "failed", "passed"]


def test_a_line_that_says_the_run_stopped_is_heard():
    lines = [{"question": "q", "answer": "a", "faithfulness": 1}, {"evalledger": {"error": "out of credit"}}]
    results, _ = read(write("ragas.jsonl", "\n".join(map(json.dumps, lines))), pass_at="0.5")
    assert (results.status, results.cause) == ("runner_error", "stated_error")
