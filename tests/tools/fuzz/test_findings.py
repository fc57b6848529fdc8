"""Inputs that once ended in a fault, or took time or memory out of all proportion to their size."""

import io
import json
from pathlib import Path

import pytest
import yaml

from evalledger_host.results.common.json_stream import JsonStream
from evalledger_host.yaml_file import MAX_VALUES, YamlFile
from evalledger_schemas.errors import BadInputError
from fuzz.runner import TargetRunner
from fuzz.targets import TARGETS
from tests.support.paths import ALL_PASS_LINES, write


def accepts(target, text, folder):
    """Returns whether the target accepts the text, and asserts that it neither crashed nor hung."""
    runner = TargetRunner(TARGETS[target], folder)
    is_accepted = runner.run_input(text.encode())
    assert not runner.findings, [finding.trace for finding in runner.findings.values()]
    return is_accepted


def from_deeper(calls, function):
    return from_deeper(calls - 1, function) if calls else function()


class OneAtATime(io.StringIO):
    def read(self, size):
        return super().read(1)


@pytest.mark.parametrize("calls", range(4))
def test_nesting_that_is_skipped_level_by_level_to_the_end_of_the_stack_is_bad_input(calls):
    """Each level's buffer ends before the next level, which leaves the decoder nothing deep to refuse."""
    stream = JsonStream(OneAtATime("[" * 1_200), "file")
    with pytest.raises(BadInputError, match="nested too deeply"):
        from_deeper(calls, stream.skip)


@pytest.mark.slow
def test_a_header_of_many_columns_is_read(tmp_path):
    assert accepts("table", "input,output" + "," * 60_000 + "\na,b\n", tmp_path)


def test_the_first_repeated_column_is_named(embedded):
    twice = write("twice.csv", "input,output,a,b,b,a\n")
    assert "two columns named `b`" in embedded("import", twice, "--bundle-only").error["message"]


def test_a_plan_of_many_tests_under_many_default_variables_is_counted(tmp_path, embedded):
    def document(default, tests):
        rows = [json.loads(ALL_PASS_LINES.read_text().splitlines()[0])]
        config = {"defaultTest": {"vars": default}, "tests": [{"vars": one} for one in tests]}
        return json.dumps({"evalId": "e", "results": {"prompts": [{}], "results": rows}, "config": config})

    many = dict.fromkeys(map(str, range(30_000)), "a")
    assert accepts("promptfoo", document(many, [{name: "b"} for name in many]), tmp_path)
    few = document({"a": ["1", "2", "3"], "b": ["1", "2"]}, [{"a": "1"}, {"c": ["1"] * 5}, {"b": ["1"] * 7}])
    assert embedded("import", write("few.json", few), "--bundle-only").data["counts"]["planned"] == 2 + 30 + 21


@pytest.mark.parametrize(
    "text", ['name: "\\U00110000"', 'name: "\\UFFFFFFFF"', "%YAML 1." + "9" * 5_000 + "\n---\nname: a"], ids=len
)
def test_a_number_that_yaml_cannot_convert_is_the_files_problem(embedded, text):
    answer = embedded("validate", write("suite/evalledger.yaml", text).parent)
    assert (answer.exit, "evalledger.yaml:1: not valid YAML" in answer.error["message"]) == (2, True)


@pytest.mark.slow
def test_a_yaml_file_is_not_built_far_past_its_limit_of_values(monkeypatch):
    built, build = [], yaml.ScalarNode.__init__
    monkeypatch.setattr(yaml.ScalarNode, "__init__", lambda *given, **more: built.append(build(*given, **more)))
    (problem,) = YamlFile(write("many.yaml", "[" + "a," * 2 * MAX_VALUES + "]")).problems
    assert ("past 50,000 values" in problem.message, MAX_VALUES <= len(built) < 2 * MAX_VALUES) == (True, True)


def test_a_number_too_large_for_a_float_in_a_metadata_cell_is_saved_as_null(embedded):
    table = write("answers.csv", 'input,output,metadata\nq,a,"{""size"": 1e999, ""share"": 0.5}"\n')
    embedded("import", table, "--bundle-only", "--out", "bundle")
    texts = [file.read_text() for file in Path("bundle").rglob("*") if file.is_file()]
    saved = [text for text in texts if '"salt"' in text]
    assert [json.loads(text)["metadata"] for text in saved] == [{"size": None, "share": 0.5}]
