"""How a file's format is recognised, and which files are refused as not a whole result."""

import json
from typing import get_args

import pytest

from evalledger_host.results.formats import FORMATS
from evalledger_schemas.base import Framework
from tests.host.results.support import read, refusal
from tests.support.paths import ALL_PASS_LINES, DEEPEVAL, MIXED, write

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


EXPORTS = [
    ("question,answer,[echo] {{question}},Status,Score,Named Scores,Grader Reason\na,a,a,PASS,1.00,,r\n", "CSV"),
    ("input,output,[echo] {{input}}\na,a,[PASS] (1.00) a\n", "CSV"),
    ("question,answer,Be brief: {{question}}\na,a,[FAIL] b\n", "CSV"),
    ("[echo] Say hello\n[ERROR] refused\n", "CSV"),
    ("evalId: eval-1\nresults:\n  version: 3\n", "YAML"),
    ("results:\n  version: 2\n", "YAML"),
    ("<promptfoo>\n  <evalId>eval-1</evalId>\n", "XML"),
    ('<?xml version="1.0"?>\n<testsuites errors="0" name="promptfoo">\n', "JUnit"),
    ("<!doctype html>\n<html><head><title>Eval Output</title>\n", "HTML"),
    ("┌───┐\n│ a │ [PASS] a │\n", "printed table"),
]


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize(("text", "name"), EXPORTS)
def test_another_export_of_promptfoo_is_refused_by_name(text, name, save):
    message = refusal(write("export", save(text))).message
    assert (f"Promptfoo's {name}" in message, "-o results.json" in message) == (True, True)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("sample_id,eval_id,log,input,target,error\ns,e,a.eval,q,a,\n", "--log-dir"),
        ('{"test_cases_lookup_map": {}}', "DEEPEVAL_RESULTS_FOLDER"),
        ('{"test_results": [{"input": "q", "metrics_data": []}]}', "DEEPEVAL_RESULTS_FOLDER"),
        ("# 🚀 DeepEval Evaluation Results\n", "DEEPEVAL_RESULTS_FOLDER"),
    ],
)
def test_another_export_of_inspect_or_deepeval_is_refused_with_the_way_to_the_right_one(text, remedy):
    assert remedy in refusal(write("export", text)).message


def test_saved_answers_that_only_look_like_verdicts_are_still_saved_answers():
    assert len(read(write("answers.csv", "input,output\nreview it,[PASS] looks fine\n"))[1]) == 1


def test_every_framework_that_writes_results_has_a_format():
    assert set(FORMATS) == set(get_args(Framework)) - {"remote", "command"}


def test_no_key_belongs_to_two_layouts():
    keys = [key for known in FORMATS.values() for layout in known.layouts for key in layout.keys]
    assert len(keys) == len(set(keys))


def test_a_file_of_no_format_is_refused_with_the_name_of_each():
    message = refusal(write("other.json", '{"unknown": []}')).message
    assert [known.title for known in FORMATS.values() if known.title not in message] == []
