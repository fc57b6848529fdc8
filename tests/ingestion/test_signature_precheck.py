"""Checking signatures in another process changes no answer."""

import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from evalledger._verify.signatures import SignaturePrecheck
from evalledger_kernel.events.envelope import authenticate
from evalledger_schemas.errors import RefusedError
from tests.support.server import problem
from tests.support.streams import BREAKAGES, HOST, OTHER_HOST, Stream, rows


@pytest.mark.parametrize("code", ["bad_signature", "malformed", "unknown_key", "broken_chain"])
def test_a_bad_line_deep_in_a_large_batch_is_refused_at_its_place(team, code):
    lines = team.stream(rows(*"P" * 120), chunk=1).lines
    answer = team.ingest([*lines[:76], BREAKAGES[code](lines[76]), *lines[77:]])
    assert (problem(answer)[1], answer.json()["line"]) == (code, 77)
    assert team.ingest(lines).status_code == 200


def test_the_other_process_vouches_only_for_good_signatures_and_its_death_loses_nothing():
    lines, keys = Stream().sealed(rows(*"P" * 100), chunk=1).lines, {HOST.key_id: HOST.public_key}
    lines[60] = BREAKAGES["bad_signature"](lines[60])
    before = set(psutil.Process().children())
    with closing(SignaturePrecheck(10)) as signatures:
        vouched = [key for _, key in signatures.precheck(lines, keys.get)]
        assert vouched == [None if place == 60 else HOST.public_key for place in range(len(lines))]
        (checker,) = set(psutil.Process().children()) - before
        checker.kill()
        again = list(signatures.precheck(lines, keys.get))
    assert (again[0][1], again[60][1], again[-1][1]) == (None, None, HOST.public_key)
    assert authenticate(again[0][0], keys.get).line == lines[0]
    with pytest.raises(RefusedError, match="does not match"):
        authenticate(again[-1][0], lambda key: OTHER_HOST.public_key, again[-1][1])
    assert set(psutil.Process().children()) <= before


def test_what_the_interpreter_prints_as_it_starts_vouches_for_no_signature(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('hello', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    lines, keys = Stream().sealed(rows(*"P" * 100), chunk=1).lines, {HOST.key_id: HOST.public_key}
    lines[60] = BREAKAGES["bad_signature"](lines[60])
    start, started = subprocess.Popen, []
    monkeypatch.setattr(subprocess, "Popen", lambda *given, **more: started.append(1) or start(*given, **more))
    with closing(SignaturePrecheck(10)) as signatures:
        assert [key for _, key in signatures.precheck(lines, keys.get)] == [None] * len(lines)
    assert len(started) == 1


def test_signatures_are_left_to_their_reader_where_there_is_no_interpreter_to_start(monkeypatch):
    monkeypatch.setattr(sys, "executable", None)
    lines = Stream().sealed(rows(*"P" * 60), chunk=1).lines
    with closing(SignaturePrecheck()) as signatures:
        assert [key for _, key in signatures.precheck(lines, lambda key: HOST.public_key)] == [None] * len(lines)
