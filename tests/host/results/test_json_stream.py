"""The streaming JSON reader, with the buffer ending at every possible place."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalledger_host.results.common import json_stream
from evalledger_host.results.common.json_stream import JsonStream
from evalledger_schemas.errors import BadInputError

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=30)


class Trickle(io.StringIO):
    """Gives a few characters at a time, so that the buffer ends everywhere."""

    step = 7

    def read(self, size):
        return super().read(min(size, self.step))


def walk(stream):
    if stream.peek() == "{":
        return {key: walk(stream) for key in stream.members()}
    return [walk(stream) for _ in stream.items()] if stream.peek() == "[" else stream.value()


@given(values, st.sampled_from([None, 2]), st.booleans())
def test_a_walk_gives_what_the_standard_parser_gives(value, indent, escaped):
    stream = JsonStream(Trickle(json.dumps(value, indent=indent, ensure_ascii=escaped)), "file")
    assert walk(stream) == value
    stream.end()


@pytest.mark.slow
@given(values, values)
def test_what_is_not_read_is_skipped(unwanted, wanted):
    stream = JsonStream(Trickle(json.dumps({"a": unwanted, "b": wanted, "c": unwanted})), "file")
    assert [stream.value() for key in stream.members() if key == "b"] == [wanted]
    stream.end()


@given(values, st.data())
def test_a_document_cut_anywhere_is_refused(value, data):
    text = json.dumps({"rows": value})
    stream = JsonStream(Trickle(text[: data.draw(st.integers(0, len(text) - 1))]), "file")
    with pytest.raises(BadInputError, match="cut off"):
        walk(stream)


def test_what_is_not_finite_is_unknown():
    assert JsonStream(io.StringIO("[NaN, Infinity, -Infinity, 1e999]"), "file").value() == [None] * 4


def test_one_value_has_a_limit_and_a_file_of_small_ones_has_none(monkeypatch):
    monkeypatch.setattr(json_stream, "MAX_VALUE_CHARS", 1_000)
    assert len(walk(JsonStream(Trickle(json.dumps(["x" * 900] * 5)), "file"))) == 5
    with pytest.raises(BadInputError, match="past 1,000 characters"):
        walk(JsonStream(Trickle(json.dumps(["x" * 1_100])), "file"))
