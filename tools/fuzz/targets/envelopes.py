"""Fuzzes event envelopes and payloads. An accepted line must be signed, and mean the same to every reader."""

import json
from base64 import b64decode
from functools import cache
from pathlib import Path
from typing import Any

import rfc8785

from evalledger_kernel.events.envelope import authenticate, wrap
from evalledger_kernel.events.keys import Signer
from evalledger_schemas.errors import RefusedError
from fuzz.mutation import json_locations, mutate_bytes, mutate_documents
from fuzz.target import FIXTURES, Target, contents

_SIGNER = Signer(b"f" * 32)
_KEYS = {_SIGNER.key_id: _SIGNER.public_key}


def payload_of(line: bytes) -> bytes:
    return b64decode(json.loads(line)["payload"])


@cache
def _payloads() -> list[bytes]:
    """Returns one payload of each type and version that a release wrote."""
    lines = b"".join(
        contents(FIXTURES, "*/log/log.jsonl", "*/bundle/events.jsonl", "*/bundle/context.jsonl")
    ).splitlines()
    found = (json.loads(payload_of(line)) | {"signer": _SIGNER.key_id} for line in lines)
    return list({(one["type"], one["version"], len(one["data"])): rfc8785.dumps(one) for one in found}.values())


@cache
def _lines() -> list[bytes]:
    return [wrap(_SIGNER, payload) for payload in _payloads()]


def _check_line(line: bytes, _: Path) -> bool:
    try:
        event = authenticate(line, _KEYS.get)
    except RefusedError:
        return False
    assert line in _lines(), "an event has a second encoding, or was accepted unsigned"
    assert event.line == line == rfc8785.dumps(json.loads(line))
    return True


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    assert len(dict(pairs)) == len(pairs), "a repeated key was accepted"
    return dict(pairs)


def _check_payload(payload: bytes, _: Path) -> bool:
    try:
        event = authenticate(wrap(_SIGNER, payload), _KEYS.get)
    except RefusedError:
        return False
    document = json.loads(payload, object_pairs_hook=_without_repeats)
    values = [container[key] for container, key in json_locations(document)]
    assert not any(isinstance(value, float) for value in values), "a float was accepted"
    assert not any(isinstance(value, str) and "\0" in value for value in values), "NUL was accepted"
    # These raise for a lone surrogate, and for an integer past 2^53-1.
    assert rfc8785.dumps(event.header.model_dump()) == rfc8785.dumps(document), "the header is not what was signed"
    read = event.body.model_dump(exclude_unset=True)
    assert rfc8785.dumps(read) == rfc8785.dumps(document["data"]), "the body is not what was signed"
    return True


LINES = Target(_lines, mutate_bytes, _check_line)
PAYLOADS = Target(_payloads, mutate_documents, _check_payload)
