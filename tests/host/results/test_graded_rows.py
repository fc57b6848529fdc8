"""How rows of CSV or JSONL bring their own grades, and state their plan and their end."""

import json

import pytest

from evalledger_schemas.errors import BadInputError
from tests.host.results.support import read_with_answers
from tests.support.paths import write

PLAN, END = {"evalledger": {"planned": 2, "run": "any"}}, {"evalledger": {"finished": True}}
GOOD = {"id": "a", "passed": True}


def read(text, **settings):
    if not isinstance(text, str):
        text = "\n".join(map(json.dumps, text))
    results, pairs = read_with_answers(write("rows.txt", text), origin="imported", framework="dataset", **settings)
    return results, [row for row, _ in pairs]


def outcomes(text, **settings):
    return [row.outcome for row in read(text, **settings)[1]]


def values(text, **settings):
    return [{name: score.value for name, score in row.scores.items()} for row in read(text, **settings)[1]]


def refusal(text, **settings):
    with pytest.raises(BadInputError) as raised:
        read(text, **settings)
    return raised.value.message


def column(header, *cells):
    return f"id;{header}\n" + "".join(f"case {number};{cell}\n" for number, cell in enumerate(cells))


@pytest.mark.parametrize(("yes", "no"), [("TRUE", "False"), ("yes", "No"), ("PASS", "failed"), (1, 0), ("1.0", "0,0")])
def test_passed_is_read_as_people_write_it_and_no_value_is_unscored(yes, no):
    assert outcomes(column("Passed", yes, no, "", "NaN", "#N/A")) == ["passed", "failed", *["unscored"] * 3]


@pytest.mark.parametrize("cell", ["maybe", "0.5", "-1", "10", "not passed", "pass?"])
def test_any_other_verdict_is_refused_by_name(cell):
    assert f"line 3: `passed` is `{cell}`" in refusal(column("passed", "yes", cell))


def test_a_row_that_lacks_the_verdict_which_others_have_does_not_pass_on_another_grade():
    rows = [{"id": "a", "score": 1}, {"id": "b", "score": 1, "passed": True}]
    assert outcomes(rows, scorer="score") == ["unscored", "passed"]


def test_an_error_wins_over_every_grade():
    _, rows = read("id,passed,score,error\na,true,1,HTTP 503\nb,oops,oops,timeout\nc,true,1,\n")
    assert [(row.outcome, list(row.scores)) for row in rows] == [
        ("errored", []),
        ("errored", []),
        ("passed", ["score"]),
    ]
    assert outcomes("id,passed,exit_code\na,true,1\nb,false,1\n") == ["errored", "failed"]


def test_a_row_passes_only_if_everything_that_decides_passes():
    text = "id,output,expected,passed,f1\na,x,x,1,.5\nb,y,x,1,.5\nc,x,x,0,.5\nd,x,x,1,.4\ne,x,x,1,\nf,x,,1,1\ng,x,,,0\n"
    expected = ["passed", "failed", "failed", "failed", "unscored", "unscored", "failed"]
    assert outcomes(text, scorer=["equals", "f1"], pass_at="0.5") == expected


def test_numbers_alone_decide_nothing():
    results, rows = read(column("difficulty", 3))
    assert (rows[0].outcome, rows[0].scores["difficulty"].passed) == ("unscored", None)
    assert "--scorer NAME" in results.remarks[0]
    assert "--pass-at needs --scorer NAME" in refusal(column("difficulty", 3), pass_at="0.5")
    assert outcomes(column("judge_score", 0.5, 0.4, ""), pass_at="0.5") == ["passed", "failed", "unscored"]


def test_a_scores_object_is_read_in_jsonl_and_in_a_cell():
    scores = {"f1": 0.5, "safe": False, "tone": None, "recall": float("nan")}
    cell = json.dumps(scores).replace('"', '""')
    for text in ([{"input": "q", "scores": scores}], f'input,scores\nq,"{cell}"\n'):
        assert values(text) == [{"f1": "0.5", "safe": "0"}]
        assert outcomes(text, scorer="safe", pass_at="0") == ["failed"]
    assert "`scores` must be a JSON object" in refusal([GOOD | {"scores": [1]}])
    assert "two values for the score `f1`" in refusal([GOOD | {"f1": 0, "scores": {"f1": 1}}])


def test_what_counts_or_identifies_is_not_a_score():
    others = "Unnamed: 0,user_id,runId,Latency (s),total_tokens,TOTALCOST,duration_ms,seed,trial,n_steps,http_code,year"
    scores = ["token_f1", "valid", "time_score", "pass@1", "code_quality"]
    names = [*others.split(","), *scores]
    assert values(f"id,{','.join(names)}\na{',1' * len(names)}\n") == [dict.fromkeys(scores, "1")]


def test_a_row_has_its_cost_and_tokens_and_an_empty_cost_is_unknown():
    _, rows = read("id,passed,cost_usd,input_tokens,output_tokens,latency_ms\na,1,$0.02,10,5,12.5\nb,1,,,,1.200\n")
    assert [(row.cost_usd, row.cost_complete, row.input_tokens, row.output_tokens, row.latency_ms) for row in rows] == [
        ("0.02", True, 10, 5, 13),
        (None, False, None, None, None),
    ]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["0,5", "1,250", "1"], ["0.5", "1.25", "1"]),
        (["85%", "7,5 %"], ["0.85", "0.075"]),
        (["1.250", "1E-3", "-0"], ["1.25", "0.001", "0"]),
        (["0", "", "nan", "inf"], ["0", None, None, None]),
    ],
)
def test_numbers_are_read_as_spreadsheets_write_them(cells, numbers):
    assert [row.get("f1") for row in values(column("f1", *cells))] == numbers


@pytest.mark.parametrize("cells", [["1,250", "3"], ["0,5", "1.250"], ["85%", "90"]])
def test_ambiguous_numbers_are_never_a_score(cells):
    assert "the score `f1` is ambiguous" in refusal(column("f1", *cells), scorer="f1")
    results, rows = read(f"input;output;f1\na;x;{cells[0]}\nb;x;{cells[1]}\n")
    assert ([row.scores for row in rows], "ambiguous" in results.remarks[0]) == ([{}, {}], True)


def test_a_stray_word_among_scores_is_refused_or_reported():
    assert "line 3: the score `f1` is `judge down`" in refusal(column("f1", 1, "judge down"), scorer="f1")
    assert "line 3: the score `score` is `oops`" in refusal(column("passed;score", "1;1", "1;oops"))
    results, rows = read(column("passed;f1", "1;1", "1;oops"))
    assert [list(row.scores) for row in rows] == [["f1"], []]
    assert results.remarks == ["`f1` is not a number in 1 of the rows, which lack that score."]


def test_a_total_under_the_rows_is_not_a_case():
    assert "line 3: `Total` looks like a summary" in refusal("id,input,f1\na,q,1\nTotal,,1\n", scorer="f1")
    assert outcomes("id,input,f1\nsum,1 + 1,1\n", scorer="f1") == ["passed"]


def test_a_scorer_is_found_in_any_letter_case_and_an_unknown_one_is_refused():
    assert values(column("ACCURACY", 1), scorer="accuracy") == [{"accuracy": "1"}]
    assert "no score `acuracy`; its scores are `accuracy`" in refusal(column("accuracy", 1), scorer="acuracy")
    assert "no column of answers for `equals`" in refusal(column("passed", 1), scorer="equals")


def test_the_threshold_is_part_of_the_grader():
    graders = {read(column("f1", 1), scorer="f1", pass_at=at)[1][0].grader for at in ("0.5", "0.6")}
    assert len(graders) == 2


def test_any_header_can_hold_a_field():
    text = "Frage,status,Problem,error\na,PASS,,\nb,failed,,\nc,timeout,,\nd,pass,boom,\ne,pass,,boom\n"
    columns = {"input": "frage", "passed": "status", "error": "Problem"}
    assert outcomes(text, columns=columns) == ["passed", "failed", "errored", "errored", "errored"]
    assert "no column `Fehler` for `error`; it has `Frage`, " in refusal(text, columns=columns | {"error": "Fehler"})
    assert "It has `Frage`, `status`, `Problem`, `error`" in refusal(text)
    assert "--column FIELD=NAME" in refusal(text)


@pytest.mark.parametrize(
    ("lines", "status", "cause", "planned", "rows"),
    [
        ([PLAN, GOOD, END], "succeeded", None, 2, 1),
        ([PLAN, END], "succeeded", None, 2, 0),
        ([GOOD, END], "succeeded", None, None, 1),
        ([PLAN, GOOD], "runner_error", "log_unfinished", 2, 1),
        ([PLAN], "runner_error", "log_unfinished", 2, 0),
        ([PLAN, {"id": "a", "error": "busy"}, END], "succeeded", None, 2, 1),
        ([PLAN, GOOD, {"evalledger": {"error": "out of credit"}}, END], "runner_error", "stated_error", 2, 1),
    ],
)
def test_a_file_with_a_plan_is_whole_only_with_its_end(lines, status, cause, planned, rows):
    results, found = read(lines)
    assert (results.status, results.cause, results.planned, len(found)) == (status, cause, planned, rows)
    assert ("out of credit" in results.explanation) == (cause == "stated_error")


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([GOOD, PLAN, END], "line 2: the plan must be the first line"),
        ([PLAN, END, GOOD], "line 3: this row comes after the run's end"),
        ([PLAN, {"evalledger": {"finished": False}}], "holds only"),
        ([{"evalledger": {"planned": -1}}], "holds only"),
        ([{"evalledger": {"planned": 1, "finished": True}}], "holds only"),
    ],
)
def test_a_misplaced_or_unknown_statement_is_refused(lines, words):
    assert words in refusal(lines)


@pytest.mark.parametrize("pass_at", ["1", "0.8"])
def test_a_mark_from_zero_to_one_passes_no_score_on_a_larger_scale(pass_at):
    ratings = column("rating", 2, 40, "1.0000001", 0)
    assert outcomes(ratings, scorer="rating", pass_at=pass_at) == ["unscored", "unscored", "passed", "failed"]
    assert outcomes(ratings, scorer="rating", pass_at="4") == ["failed", "passed", "failed", "failed"]


@pytest.mark.parametrize("cells", [{"skipped": True}, {"outcome": "skipped"}, {"state": "Cancelled"}])
def test_a_row_that_says_it_was_not_run_does_not_pass(cells):
    assert outcomes([GOOD | cells, GOOD | {"skipped": False}]) == ["errored", "passed"]


def test_a_list_with_other_headers_is_refused_with_its_keys():
    assert "It has `Fall`, `Urteil`." in refusal('[{"Fall": "a", "Urteil": "no"}]')
