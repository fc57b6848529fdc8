"""Which columns of saved answers hold the output, and which tell of an error."""

import json

import pytest

from evalledger_host.files import hash_file
from evalledger_host.results.collect import read_results
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite
from tests.support.places import shared, write
from tests.support.records import counts


def read(text, scorer="contains"):
    path = write("answers.txt", text)
    pinned = PinnedSuite(origin="imported", runner=PinnedRunner(framework="dataset", scorer=scorer))
    with read_results([hash_file(path, path.name, 1 << 30)], pinned) as results:
        return sorted(((row, json.loads(answer)) for row, answer in results.rows), key=lambda one: one[0].index)


def outcomes(text, scorer="contains"):
    return [row.outcome for row, _ in read(text, scorer)]


def lines(*records):
    return "\n".join(json.dumps({"input": f"q{number}", "expected": "ok"} | one) for number, one in enumerate(records))


@pytest.mark.parametrize(
    ("column", "broken", "healthy"),
    [
        ("error_message", "HTTP 503", ""),
        ("Error Msg", "HTTP 503", "N/A"),
        ("exception", "KeyError", "None"),
        ("err", "busy", "-"),
        ("errors", "['busy']", "[]"),
        ("failure", "busy", "nan"),
        ("api_error", "busy", "null"),
        ("traceback", "Traceback (most recent call last)", ""),
        ("error_code", "429", "0.0"),
        ("has_error", "TRUE", "FALSE"),
        ("timed_out", "1", "0"),
        ("timeout", "true", "30"),
        ("status", "ERROR", "ok"),
        ("status", "Timed out", "no error"),
        ("run_status", "rate_limited", "completed"),
        ("status", "failed", "success"),
        ("status_code", "503", "200"),
        ("finish_reason", "error", "stop"),
        ("result", "error", "An error in the form is easy to mend"),
        ("success", "False", "True"),
        ("is_success", "False", "True"),
        ("openai_error", "busy", "undefined"),
        ("server_error", "busy", ""),
        ("error_count", "2", "0"),
        ("num_errors", "1", "0"),
        ("exception_traceback", "KeyError", ""),
        ("http_code", "500", "200"),
        ("exit_code", "1", "0"),
        ("status", "incomplete", "complete"),
        ("status", "pending", "done"),
        ("state", "failed", "Texas"),
    ],
)
def test_a_row_that_tells_of_an_error_does_not_pass_on_its_text(column, broken, healthy):
    text = f"input,expected,output,{column}\na,try,Please try later,{broken}\nb,try,try,{healthy}\n"
    (first, answer), (second, _) = read(text)
    assert (first.outcome, first.scores, second.outcome) == ("errored", {}, "passed")
    assert f"{column}: {broken}" in answer["detail"]


def test_no_error_column_hides_another():
    text = "input,expected,output,error,exception,status\na,x,x,,boom,ok\nb,x,x,None,,timeout\nc,x,x,1,2,ok\nd,x,x,,,ok"
    assert [answer["detail"] for _, answer in read(text)] == [
        "exception: boom",
        "status: timeout",
        "1\nexception: 2",
        None,
    ]


def test_columns_that_grade_or_describe_an_answer_are_not_errors():
    text = (
        "input,expected,answer,result,status,success,abs_error,expected_error\n"
        "a,x,y,fail,failed,false,0.5,none of these\nb,x,x,pass,passed,true,0.5,KeyError\n"
    )
    assert [(row.outcome, answer["output"]) for row, answer in read(text)] == [("failed", "y"), ("passed", "x")]


def test_result_and_user_input_count_only_where_no_usual_name_does():
    assert outcomes("user_input,result,reference\na,x,x\nb,y,x\n") == ["passed", "failed"]
    assert outcomes("input,result,expected\na,pass,pass\nb,fail,pass\n") == ["passed", "failed"]
    ((_, answer),) = read("question,user_input,model_output,result,expected\na,b,x,y,x\n")
    assert (answer["input"], answer["output"], answer["metadata"]) == ("a", "x", {"user_input": "b", "result": "y"})


def test_a_row_without_its_output_takes_no_other_column():
    assert outcomes(lines({"result": "ok"}, {"answer": "ok", "result": "ok"})) == ["errored", "passed"]
    assert outcomes(lines({"error": "busy"}, {"result": "ok"})) == ["errored", "passed"]
    assert outcomes(lines({"error": "busy"}, {"exception": "busy"})) == ["errored", "errored"]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("prompt,bot_said,error,expected\na,x,busy,x\nb,x,,x\n", "`prompt`, `bot_said`, `error`, `expected`"),
        ("input,expected,result\na,PASSWORD,PASS\n", "`input`, `expected`, `result`"),
        (lines({"error": "busy"}, {"said": "ok"}), "`input`, `expected`, `error`, `said`"),
    ],
)
def test_a_file_with_no_output_column_is_refused_with_its_columns(embedded, text, columns):
    answer = embedded("import", write("answers.txt", text), "--bundle-only")
    assert (answer.exit, answer.error["code"], columns in answer.error["message"]) == (2, "no_output_column", True)


def test_the_scorers_are_the_grader_and_all_must_pass():
    text = "input,expected,output\na,x,x\nb,x,xy\nc,x,\n"
    assert outcomes(text, ["equals", "contains"]) == ["passed", "failed", "failed"]
    graders = [{row.grader for row, _ in read(text, scorer)} for scorer in ("equals", "contains", None)]
    assert (list(map(len, graders)), len(set().union(*graders))) == ([1, 1, 1], 3)


@pytest.mark.parametrize("name", ["answers-error-column", "answers-no-output-column"])
def test_the_command_reads_an_error_message_and_a_result(embedded, name):
    folder = shared(f"cases/results/{name}")
    case = json.loads((folder / "case.json").read_text())
    answer = embedded("import", folder / "answers.csv", *case["import"][1:], "--bundle-only")
    right = {key: count for key, count in case["counts"].items() if count}
    assert (answer.exit, counts(answer)) == (case["exit"], right | {"planned": sum(right.values())})
