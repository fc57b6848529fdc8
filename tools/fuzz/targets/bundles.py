"""Fuzzes `verify` with released bundles in which one file is changed, or one event is forged with trusted keys.

An input's first line names the file or the event, and the rest takes its place.
"""

import hashlib
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from evalledger._verify.bundle import verify_bundle
from evalledger._verify.trust import Trust, trust_from_file, trust_from_keys
from evalledger_kernel.canonical import digest
from evalledger_kernel.events.envelope import PAYLOAD_TYPE, Event, read_admitted, signed_bytes, wrap
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.events.keys import Signer
from evalledger_schemas.errors import BadInputError, VerificationError
from evalledger_schemas.views import RunView
from fuzz.mutation import after_first_line, mutate_documents, mutate_json, mutate_lines, one_of
from fuzz.target import FIXTURES, Target
from fuzz.targets.envelopes import payload_of

_EVENT_FILES = ("events.jsonl", "context.jsonl")
_DIGEST = re.compile(rb"sha256:[0-9a-f]{64}")


@cache
def _trust(release: str) -> Trust:
    file = FIXTURES / release / "trust.json"
    return trust_from_file(file) if file.exists() else trust_from_keys([file.with_name("host.pub.pem")])


def _verified(bundle: Path, trust: Trust) -> RunView | None:
    """Returns the run's view if the bundle verifies, and None if it is refused."""
    try:
        facts = verify_bundle(bundle, lambda team: trust).facts
    except (VerificationError, BadInputError):
        return None
    return facts.view(facts.total_cost)


@cache
def _original_view(release: str) -> RunView:
    """Returns the view of a release's unchanged bundle."""
    view = _verified(FIXTURES / release / "bundle", _trust(release))
    assert view
    return view


@contextmanager
def _changed(folder: Path, release: str, files: Mapping[str, bytes]) -> Iterator[Path]:
    """Yields a copy of a release's bundle with those files replaced. A file that is given as empty is removed."""
    original, copy = FIXTURES / release / "bundle", folder / release
    if not copy.exists():
        shutil.copytree(original, copy)
    for name, data in files.items():
        if data:
            (copy / name).write_bytes(data)
        else:
            (copy / name).unlink(missing_ok=True)
    try:
        yield copy
    finally:
        for name in files:
            if (original / name).exists():
                shutil.copyfile(original / name, copy / name)


@cache
def _files() -> dict[bytes, bytes]:
    found = (path for path in sorted(FIXTURES.glob("format-*/bundle/**/*")) if path.is_file())
    # Artifacts and proofs are many and alike, so each folder gives one.
    chosen = {path if path.parent.name == "bundle" else path.parent: path for path in found}
    return {bytes(path.relative_to(FIXTURES)): path.read_bytes() for path in chosen.values()}


def _check_tampered(data: bytes, folder: Path) -> bool:
    place, _, content = data.partition(b"\n")
    if place not in _files():
        return False
    release, _, name = place.decode().split("/", 2)
    with _changed(folder, release, {name: content}) as bundle:
        view = _verified(bundle, _trust(release))
    if view is None:
        return False
    honest = _original_view(release)
    assert (view.gate, view.counts, view.cost) == (honest.gate, honest.counts, honest.cost), "it tells another story"
    if name == "workflow.json" or name.startswith("artifacts/sha256/"):  # Other parts may give the same bytes.
        assert content == _files()[place], "a changed file passed for its digest"
    if name in (*_EVENT_FILES, "answers.jsonl"):
        assert set(content.splitlines()) <= set(_files()[place].splitlines()), "a changed line passed"
    return True


@cache
def _forger(signer: str) -> Signer:
    """Returns a key that stands in for a release's key, whose private half is gone."""
    return Signer(hashlib.sha256(signer.encode()).digest())


@cache
def _released(release: str) -> list[tuple[str, Event]]:
    paths = [FIXTURES / release / "bundle" / name for name in _EVENT_FILES]
    return [
        (path.name, read_admitted(line)) for path in paths if path.exists() for line in path.read_bytes().splitlines()
    ]


def _with_forgers(release: str, data: bytes) -> bytes:
    """Replaces each of the release's key ids and public keys with its stand-in's."""
    for signer in {event.header.signer for _, event in _released(release)}:
        public_key = _trust(release).keys.find(signer)
        assert public_key
        data = data.replace(signer.encode(), _forger(signer).key_id.encode())
        data = data.replace(public_key.encode(), _forger(signer).public_key.encode())
    return data


@cache
def _forgers_trust(release: str) -> Trust:
    keys = _with_forgers(release, _trust(release).keys.model_dump_json().encode())
    return replace(_trust(release), keys=Keyring.model_validate_json(keys))


@cache
def _events(release: str) -> dict[bytes, tuple[str, Signer, bytes]]:
    """Returns each event's file, signer and payload, by the hash that it had in the release."""
    return {
        event.hash.encode(): (name, _forger(event.header.signer), _with_forgers(release, payload_of(event.line)))
        for name, event in _released(release)
    }


@cache
def _forgeable() -> dict[bytes, bytes]:
    return {
        b"%b %b" % (path.name.encode(), name): payload
        for path in sorted(FIXTURES.glob("format-*"))
        for name, (_, _, payload) in _events(path.name).items()
    }


def _forged(release: str, changed: bytes, payload: bytes) -> dict[str, bytes]:
    """Returns the event files with one payload replaced, and every event rechained and signed again.

    The checkpoint is removed, since no proof could hold afterwards.
    """
    events = _events(release)
    payloads: dict[bytes, bytes] = {}

    def new_hash(old: bytes) -> bytes:
        if old not in events:
            return old
        if old not in payloads:
            payloads[old] = payload if old == changed else events[old][2]
            payloads[old] = _DIGEST.sub(lambda named: new_hash(named[0]), payloads[old])
        return digest(signed_bytes(PAYLOAD_TYPE, payloads[old])).encode()

    files = dict.fromkeys([*_EVENT_FILES, "checkpoint"], b"")
    for old, (name, signer, _) in events.items():
        new_hash(old)
        files[name] += wrap(signer, payloads[old]) + b"\n"
    return files


def _check_forged(data: bytes, folder: Path) -> bool:
    place, _, payload = data.partition(b"\n")
    if place not in _forgeable():
        return False
    release, changed = place.decode().split()
    with _changed(folder, release, _forged(release, changed.encode(), payload)) as bundle:
        view = _verified(bundle, _forgers_trust(release))
    if view is None:
        return False
    assert view.counts == _original_view(release).counts, "the counts are not those of the native result"
    return True


def _inputs(parts: Mapping[bytes, bytes]) -> list[bytes]:
    return [b"%b\n%b" % part for part in parts.items()]


TAMPERED = Target(lambda: _inputs(_files()), after_first_line(one_of(mutate_documents, mutate_lines)), _check_tampered)
FORGED = Target(lambda: _inputs(_forgeable()), after_first_line(mutate_json), _check_forged)
