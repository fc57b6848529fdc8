"""A refused file of evaluators names the line of each mistake, and an edit is saved only over the version it edited."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from evalledger_host.workflows.definition_files import read_evaluators
from evalledger_schemas.errors import BadInputError, ProblemsError
from tests.support.fake_tool import HASH
from tests.support.grading_driver import assertion, judge, validator
from tests.support.paths import write

OTHER_HASH = "sha256:" + "1" * 64
WRITERS = {"yaml": yaml.safe_dump, "json": lambda document: json.dumps(document, indent="\t").replace("\n", "\r\n")}
# Each has an evaluator, text that is only on the line of its mistake, and words of the message.
REFUSED_BY_THE_LEDGER = [
    (assertion("root", "/answer"), "/answer", "is not one of"),
    (assertion("regex", "/output", "matches", value="(unclosed"), "(unclosed", "missing )"),
    (assertion("schema", "/output", "schema", value="no schema"), "no schema", "not a JSON Schema"),
    (assertion("bound", "/output", "atMost", value="many"), "many", "two numbers"),
    (assertion("calls", "/tool_calls", "called", value="tool:kb/gone"), "kb/gone", "is not registered"),
    (judge("placeholder", "{{reply}}"), "{{reply}}", "is not one of"),
    (judge("model", model="pricey"), "pricey", "did you mean `priced`?"),
    (validator("tool", "chek"), "kb/chek", "did you mean `tool:kb/check`?"),
    (validator("action", "act"), "kb/act", "must classify"),
    (validator("hash", schemaHash=OTHER_HASH), OTHER_HASH, f"the registered one is `{HASH}`"),
    (validator("argument", arguments={"answer": {"value": 1}, "locale": {"value": 1}}), "locale", "has no argument"),
]
REFUSED_BY_THE_READER = [
    (judge("range", score={"type": "numeric", "min": 5, "max": -77, "passAt": 1}), "-77", "more than the lowest"),
    (judge("passing", score={"type": "numeric", "min": 1, "max": 5, "passAt": 88}), "88", "outside the score's range"),
    (judge("nothing", score={"type": "boolean", "passAt": 1, "passAtMost": 0.25}), "0.25", "nothing could pass"),
    (judge("slow", timeoutMs=9_999_999), "9999999", "this must be at most 3600000"),
]


def lines_with(text, part):
    return [number for number, line in enumerate(text.splitlines(), 1) if part in line]


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_mistake_is_named_at_its_line(grading_driver, cli, suffix):
    for mistakes in (REFUSED_BY_THE_LEDGER, REFUSED_BY_THE_READER):
        text = WRITERS[suffix]({"evaluators": [assertion("fine", "/output"), *(one for one, _, _ in mistakes)]})
        problems = cli("evaluator", "import", write(f"wrong.{suffix}", text)).error["problems"]
        for problem, (_, part, words) in zip(problems, mistakes, strict=True):
            assert ([problem["line"]], words in problem["message"]) == (lines_with(text, part), True), problem
    assert cli("evaluator", "list").data["evaluators"] == []


def test_a_repeated_id_names_both_places_across_files(cli):
    twin = assertion("twin", "/output")
    first, second = write("a.json", json.dumps(twin, indent=1)), write("b.yaml", yaml.safe_dump(twin))
    error = cli("evaluator", "import", first, second).error
    assert (error["code"], error["message"]) == (
        "invalid_evaluator",
        "b.yaml:5: the id `twin` is also given at a.json:2",
    )


@pytest.mark.parametrize(
    ("data", "line", "words"),
    [
        (b'{\n"id": "a",\n"id": "b"}', 3, "`id` appears twice"),
        (b'{"a": [{}, [], "\\"}"],\r"b":\r NaN}', 2, "must be finite"),
        (b'{\n"id": "a",\n}', None, "not valid JSON"),
        (b'{\n"id": "caf\xe9"}', 2, "save it as UTF-8"),
        ('{\n\n"id": "A"}'.encode("utf-16"), 3, "`id`"),
        (b'\xef\xbb\xbf{\n"\\u0069d": "A"}', 2, "`id`"),
        (b"\n", 1, "the file is empty"),
    ],
)
def test_json_that_cannot_be_read_names_its_line(tmp_path, data, line, words):
    (file := tmp_path / "a.json").write_bytes(data)
    with pytest.raises(ProblemsError) as raised:
        read_evaluators(file)
    problem = raised.value.problems[0]
    # Python versions differ on whether a stray comma is at its own line or the next.
    assert (problem.line in ((line,) if line else (2, 3)), words in problem.message) == (True, True), problem


def test_of_several_edits_of_one_version_only_one_is_saved_and_it_can_be_repeated(team):
    def save(value, expected):
        edited = assertion("shared", "/output", "equals", value=value)
        try:
            return team.admin.evaluators.save_one(edited, expected_version=expected).saved[0].version
        except BadInputError as error:
            return error.code

    assert [save("new", 1), save("new", 0), save("new", 0), save("another", 0)] == ["conflict", 1, 1, "conflict"]
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda value: save(value, 1), range(4)))
    assert sorted(outcomes, key=str) == [2, "conflict", "conflict", "conflict"]
    assert [save(outcomes.index(2), 1), save("unchecked", None)] == [2, 3]
