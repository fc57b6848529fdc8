"""Ed25519 keys on disk: PKCS#8 PEM for the private half, SubjectPublicKeyInfo PEM for the public."""

from base64 import b64decode, b64encode
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from evalledger_host.files import read_input, write_private
from evalledger_kernel.errors import BadInputError
from evalledger_kernel.events.keys import Signer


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
    """From either half."""
    key = _load(path)
    public = key.public_key() if isinstance(key, Ed25519PrivateKey) else key
    return b64encode(public.public_bytes_raw()).decode()


def public_pem(public_key: str) -> bytes:
    key = Ed25519PublicKey.from_public_bytes(b64decode(public_key))
    return key.public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)


def signer_at(path: Path) -> Signer:
    """Makes the key if there is none."""
    if not path.exists():
        made = Ed25519PrivateKey.generate()
        write_private(path, made.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
    return read_signer(path)


def read_signer(path: Path) -> Signer:
    if not isinstance(key := _load(path), Ed25519PrivateKey):
        raise BadInputError("invalid_key", f"{path} holds a public key, and signing needs the private one")
    return Signer(key.private_bytes_raw())
