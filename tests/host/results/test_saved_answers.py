"""How saved answers are read: the forms of a table, and which columns hold the output or an error."""

import json

import pytest

from tests.host.results.support import read_with_answers
from tests.support.paths import write
from tests.support.records import counts


def read(text, scorer="contains"):
    _, pairs = read_with_answers(write("answers.txt", text), origin="imported", framework="dataset", scorer=scorer)
    return [(row, json.loads(answer)) for row, answer in pairs]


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


def test_every_scorer_must_pass():
    text = "input,expected,output\na,x,x\nb,x,xy\nc,x,\n"
    assert outcomes(text, ["equals", "contains"]) == ["passed", "failed", "failed"]


def test_the_scorers_are_the_grader():
    text = "input,expected,output\na,x,x\nb,x,xy\nc,x,\n"
    graders = [{row.grader for row, _ in read(text, scorer)} for scorer in ("equals", "contains", None)]
    assert (list(map(len, graders)), len(set().union(*graders))) == ([1, 1, 1], 3)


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


@pytest.mark.slow
def test_saved_answers_give_the_same_rows_however_they_were_saved(cli):
    answer, clean = imported(cli, CLEAN, "--scorer", "equals", "--out", "bundle")
    assert (answer.exit, counts(answer)) == (1, {"planned": 2, "passed": 1, "failed": 1})
    assert (clean[1][3]["input"], clean[1][3]["metadata"]) == ("Two, or\nthree?", {"topic": "maths"})
    assert "2 rows against the native result, read again" in cli("verify", "bundle").data["checked"]
    for name, text in SAVED.items():
        assert imported(cli, text, "--scorer", "equals")[1] == clean, name


def test_saved_answers_are_unscored_without_a_scorer(cli):
    answer, _ = imported(cli, CLEAN, "--managed")
    assert (answer.exit, counts(answer), answer.data["cost"]["coverage"]) == (
        3,
        {"planned": 2, "unscored": 2},
        "unknown",
    )


def test_a_row_passes_only_with_an_output_and_an_expected_output_and_the_plan_stays_unknown(cli):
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


def test_a_row_is_never_taken_for_the_header(cli):
    first = write("a.csv", "input,output,expected,error\na,b,c,False\nname,query,response,None\nok,ok,ok,\n")
    answer = cli("import", first, "--scorer", "equals", "--expect-cases", 3)
    assert counts(answer) == {"planned": 3, "passed": 1, "failed": 2}


def test_a_row_is_not_counted_from_two_files(cli):
    first = write("a.csv", "input,output,expected\na,b,c\nok,ok,ok\n")
    again = write("a.jsonl", '{"input": "ok", "output": "ok", "expected": "ok"}')
    assert cli("import", first, again, "--expect-cases", 4).error["code"] == "duplicate_result"
