"""Reads and makes Ed25519 key files: PKCS#8 PEM for a private key, and SubjectPublicKeyInfo PEM for a public one."""

import os
import re
from base64 import b64decode, b64encode
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from evalledger_host.files import read_input, write_private
from evalledger_host.variables import HOST_KEY_VARIABLE
from evalledger_kernel.canonical import digest
from evalledger_kernel.events.keys import Signer
from evalledger_schemas.errors import BadInputError

_PRIVATE_PEM = re.compile(r"-----BEGIN PRIVATE KEY-----(.*)-----END PRIVATE KEY-----", re.DOTALL)


def _load(path: Path) -> Ed25519PrivateKey | Ed25519PublicKey:
    data = read_input(path, 1 << 16)
    try:
        key = pem.load_pem_private_key(data, None) if b"PRIVATE KEY" in data else pem.load_pem_public_key(data)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey | Ed25519PublicKey):
        raise BadInputError("invalid_key", f"{path} is not an unencrypted Ed25519 key in PEM form")
    return key


def read_public_key(path: Path) -> str:
    """Returns the public key in base64, from a private or a public key file."""
    key = _load(path)
    public = key.public_key() if isinstance(key, Ed25519PrivateKey) else key
    return b64encode(public.public_bytes_raw()).decode()


def public_pem(public_key: str) -> bytes:
    """Returns the PEM form of a public key in base64."""
    key = Ed25519PublicKey.from_public_bytes(b64decode(public_key))
    return key.public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)


def public_key_path(path: Path) -> Path:
    """Returns the path of the public key file that is kept beside a private one."""
    return path.with_suffix(".pub.pem")


def refuse_lost_key(path: Path) -> None:
    """Raises if a private key is gone and its public half shows that there was one."""
    # In this order, because a process that makes the key writes the private half first.
    if public_key_path(path).exists() and not path.exists():
        raise BadInputError(
            "key_lost",
            f"{path} is gone, but its public half is still there; restore it from a backup. To go on with a new key "
            f"instead, move {public_key_path(path)} elsewhere, keep it for verifying what the old key signed, and give "
            "the new public half to whoever trusted the old one",
        )


def load_and_publish_signer(path: Path) -> Signer:
    """Loads or makes a key, and keeps its public key file beside it. That of an earlier key is renamed."""
    signer = load_or_create_signer(path)
    public = public_key_path(path)
    current = public_pem(signer.public_key)
    earlier = read_input(public, 1 << 16) if public.exists() else None
    if earlier != current:
        if earlier:
            write_private(path.with_suffix(f".{digest(earlier)[-12:]}.pub.pem"), earlier)
        write_private(public, current, replace=True)
    return signer


def load_or_create_signer(path: Path) -> Signer:
    """Loads a private key, or makes it if there has never been one at this path."""
    refuse_lost_key(path)
    if not path.exists():
        key = Ed25519PrivateKey.generate()
        write_private(path, key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
    return read_signer(path)


def read_signer(path: Path) -> Signer:
    """Loads a private key that must exist."""
    key = _load(path)
    if not isinstance(key, Ed25519PrivateKey):
        raise BadInputError("invalid_key", f"{path} holds a public key, and signing needs the private one")
    return Signer(key.private_bytes_raw())


def secret_key_file(secret: str) -> Path | None:
    """Returns the file that the value of `EVALLEDGER_HOST_KEY` names, if it is a path and not the key itself."""
    path = os.path.expanduser(secret.strip())  # noqa: PTH111
    return Path(path).absolute() if os.path.isfile(path) else None  # noqa: PTH113  # A key is too long for a name.


def signer_from_secret(secret: str) -> Signer:
    """Loads the private key in `EVALLEDGER_HOST_KEY`, or in the file that it names. No error shows the value.

    The key is PEM, or the base64 of that. CI systems escape its line breaks, or turn them into CRLF or spaces.
    """
    file = secret_key_file(secret)
    text = read_input(file, 1 << 16).decode(errors="replace") if file else secret
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        text = re.sub(r"\\+[rn]", "", text)
        if "-----" not in text:
            text = b64decode(text).decode()
        if found := _PRIVATE_PEM.search(text):
            key = pem.load_der_private_key(b64decode(found[1]), None)
            if isinstance(key, Ed25519PrivateKey):
                return Signer(key.private_bytes_raw())
    problem = "a public key, and signing needs the private one"
    if "PUBLIC KEY" not in text:
        problem = "neither an unencrypted Ed25519 private key in PEM form, nor the path of a file with one"
    raise BadInputError(
        "invalid_key", f"{HOST_KEY_VARIABLE} holds {problem}; `evalledger host key --out host.pem` makes a pair"
    )
