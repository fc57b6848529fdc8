import json
import struct
import subprocess
from base64 import b64decode, b64encode

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from evalledger_kernel.canonical import canonical
from evalledger_kernel.events.envelope import signed_bytes
from evalledger_kernel.events.keys import Signer, is_signed_by
from tests.support.paths import program, shared_file, write
from tests.support.streams import HOST


@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_canonical_json_matches_the_published_vectors(name):
    folder = shared_file("vectors/jcs")
    value = json.loads((folder / "input" / f"{name}.json").read_bytes())
    assert canonical(value) == (folder / "output" / f"{name}.json").read_bytes()


def test_canonical_numbers_match_the_published_vectors():
    lines = shared_file("vectors/jcs/es6-numbers-1000.txt").read_text().split()
    assert len(lines) == 1000
    for bits, expected in (line.split(",") for line in lines):
        assert canonical(struct.unpack(">d", bytes.fromhex(bits.zfill(16)))[0]).decode() == expected


def test_signatures_match_rfc_8032():
    vectors = json.loads(shared_file("vectors/ed25519/rfc8032.json").read_bytes())
    assert len(vectors) == 5
    for vector in vectors:
        seed, public, message, signature = (
            bytes.fromhex(vector[key]) for key in ("seed", "public", "message", "signature")
        )
        signer = Signer(seed)
        assert (b64decode(signer.public_key), signer.sign(message)) == (public, signature)
        assert is_signed_by(signer.public_key, message, signature)
        assert not is_signed_by(signer.public_key, message + b"!", signature)


def test_a_weak_key_verifies_nothing():
    identity = b"\x01" + bytes(31)
    assert not is_signed_by(b64encode(identity).decode(), b"anything", identity + bytes(32))


def test_the_signed_bytes_are_those_of_dsse():
    example = json.loads(shared_file("vectors/dsse/example.json").read_bytes())
    assert signed_bytes(example["payloadType"], example["body"].encode()) == example["pae"].encode()


def test_a_key_id_is_the_fingerprint_that_openssh_prints():
    key = Ed25519PublicKey.from_public_bytes(b64decode(HOST.public_key))
    file = write("key.pub", key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH))
    assert subprocess.check_output([program("ssh-keygen"), "-lf", file], text=True).split()[1] == HOST.key_id
