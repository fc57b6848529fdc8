import hashlib
import json
from base64 import b64decode

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from evalledger_kernel.canonical import canonical, canonical_integral
from evalledger_kernel.events.envelope import MAX_LINE_BYTES, authenticate, signed_bytes, wrap
from evalledger_schemas.errors import RefusedError
from tests.support.streams import HOST, OTHER_HOST, Stream, altered, payload_of

LINES = Stream().sealed().lines
FIRST = canonical(payload_of(LINES[0]))
KEYS = {HOST.key_id: HOST.public_key}.get


def refusal(line):
    with pytest.raises(RefusedError) as raised:
        authenticate(line, KEYS)
    return raised.value.code


def test_an_event_is_a_canonical_envelope_around_a_canonical_payload():
    for line in LINES:
        envelope = json.loads(line)
        payload = b64decode(envelope["payload"])
        assert (canonical(envelope), canonical(json.loads(payload))) == (line, payload)
        signed = signed_bytes("application/vnd.evalledger.event.v1+json", payload)
        assert authenticate(line, KEYS).hash == "sha256:" + hashlib.sha256(signed).hexdigest()


@given(st.dictionaries(st.text(), st.text() | st.integers(-(2**53) + 1, 2**53 - 1)))
@example({"Größe": "\x7f\u2028\x1f", "正確": 1, "z": 2})
@example({"\uff21": 1, "\U0001f600": 2})
def test_a_payload_is_canonical_in_any_script(value):
    assert canonical_integral(value) == canonical(value)


@given(st.integers(0, len(LINES[0]) - 1), st.integers(1, 255))
def test_no_byte_of_a_line_can_change(place, mask):
    line = bytearray(LINES[0])
    line[place] ^= mask
    assert refusal(bytes(line)) in ("malformed", "bad_signature", "unknown_key")


def _two_signatures(line):
    envelope = json.loads(line)
    return canonical(envelope | {"signatures": envelope["signatures"] * 2})


def _spare_bits_set(line):
    """The same signature bytes, spelt another way."""
    return line[:-7] + bytes([line[-7] + 1]) + line[-6:]


@pytest.mark.parametrize(
    "respell",
    [
        lambda line: json.dumps(json.loads(line)).encode(),
        lambda line: line + b"\r",
        lambda line: b"\xef\xbb\xbf" + line,
        lambda line: line.replace(b"==", b""),
        lambda line: canonical(json.loads(line) | {"note": "x"}),
        _two_signatures,
        _spare_bits_set,
    ],
)
def test_an_envelope_has_one_encoding(respell):
    assert refusal(respell(LINES[0])) == "malformed"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"seq":1', b'"seq":1,"seq":1'),
        (b'"name":"suite"', b'"name":"suite","name":"suite"'),
        (b'"seq":1', b'"seq":1,"note":1'),
        (b'"name":"suite"', b'"name":"suite","label":"x"'),
        (b'"expectCases"', b'"expect_cases"'),
        (b'"suite",', b'"su\\u0000ite",'),
        (b'"suite",', b'"su\\ud800ite",'),
        (b'"suite",', b'"su\xffite",'),
        (b'"seq":1', b'"seq":9007199254740992'),
        (b'"seq":1', b'"seq":1.0'),
        (b'"seq":1', b'"seq":true'),
        (b'"seq":1', b'"seq":"1"'),
        (b'"seq":1', b'"seq":NaN'),
        (b"2026-01-02", b"2026-02-31"),
        (b"03:04:05Z", b"03:04:05+01:00"),
        (b'"seq":1', b'"seq":' + b"[" * 20_000 + b"]" * 20_000),
        (HOST.key_id.encode(), OTHER_HOST.key_id.encode()),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_well_signed_payload_is_still_read_strictly(old, new):
    assert old in FIRST
    assert refusal(wrap(HOST, FIRST.replace(old, new))) == "malformed"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"seq":6', b'"seq":6,"seq":6'),
        (b'"twin":1', b'"twin":2,"twin":1'),
        (b'"scores":{}', b'"scores":{"a":{"passed":false,"value":"0"},"a":{"passed":true,"value":"1"}}'),
        (b'"scores":{}', b'"scores":{"\\u0000":{"passed":true,"value":"1"}}'),
        (b'"scores":{}', b'"scores":{"\\ud800":{"passed":true,"value":"1"}}'),
        (b'"costUsd":null', b'"cost_usd":null'),
        (b'"costUsd":null', b'"costUsd":null,"cost_usd":"1"'),
        (b'"costUsd":null,', b""),
        (b'"latencyMs":null', b'"latencyMs":1e9,"twin":1'),
        (b'"latencyMs":null', b'"latencyMs":1e2'),
        (b'"latencyMs":null', b'"latencyMs":9007199254740992'),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_measurements_are_read_as_strictly_as_any_other_event(old, new):
    assert old in (measured := canonical(payload_of(LINES[5])))
    assert refusal(wrap(HOST, measured.replace(old, new, 1))) == "malformed"


def test_measurements_mean_the_same_however_they_are_spaced():
    spaced = wrap(HOST, json.dumps(payload_of(LINES[5])).encode())
    assert authenticate(spaced, KEYS).body == authenticate(LINES[5], KEYS).body


def test_a_score_or_an_amount_is_never_a_float():
    measured = canonical(payload_of(LINES[5]))
    assert authenticate(wrap(HOST, measured.replace(b'"costUsd":null', b'"costUsd":"0.5"')), KEYS)
    assert refusal(wrap(HOST, measured.replace(b'"costUsd":null', b'"costUsd":0.5'))) == "malformed"


def test_a_line_may_reach_its_limit_and_not_pass_it():
    lines = [wrap(HOST, FIRST + b" " * padding) for padding in range(48_000, 48_500)]
    longest = max((line for line in lines if len(line) <= MAX_LINE_BYTES), key=len)
    assert len(longest) > MAX_LINE_BYTES - 4
    assert authenticate(longest, KEYS).line == longest
    assert refusal(next(line for line in lines if len(line) > MAX_LINE_BYTES)) == "too_large"


@pytest.mark.parametrize(
    "line",
    [
        altered(LINES[0], version=99),
        altered(LINES[0], type="pass.invented"),
        wrap(HOST, FIRST, "application/vnd.evalledger.event.v2+json"),
    ],
    ids=["version", "type", "payload type"],
)
def test_a_later_version_is_unsupported_and_not_tampering(line):
    assert refusal(line) == "unsupported_protocol"
