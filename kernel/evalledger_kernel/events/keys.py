"""Ed25519 keys and their ids."""

import hashlib
from base64 import b64decode, b64encode
from functools import lru_cache

from nacl.bindings import crypto_core_ed25519_is_valid_point
from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey, VerifyKey

_OPENSSH_PREFIX = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"


def key_id(public_key: str) -> str:
    """Returns a base64 public key's id, which is the fingerprint that `ssh-keygen -l` prints."""
    fingerprint = hashlib.sha256(_OPENSSH_PREFIX + b64decode(public_key)).digest()
    return "SHA256:" + b64encode(fingerprint).decode().rstrip("=")


def is_valid_public_key(public_key: str) -> bool:
    """Returns whether a public key is a valid point. Under a weak key, some libraries accept a forged signature."""
    return crypto_core_ed25519_is_valid_point(b64decode(public_key))


@lru_cache(maxsize=1024)
def _verify_key(public_key: str) -> VerifyKey:
    return VerifyKey(b64decode(public_key))


def is_signed_by(public_key: str, message: bytes, signature: bytes) -> bool:
    try:
        _verify_key(public_key).verify(message, signature)
    except BadSignatureError:
        return False
    return True


class Signer:
    """An Ed25519 private key, with its public key and id."""

    def __init__(self, seed: bytes) -> None:
        self._key = SigningKey(seed)
        self.public_key = b64encode(bytes(self._key.verify_key)).decode()
        self.key_id = key_id(self.public_key)

    def sign(self, message: bytes) -> bytes:
        return self._key.sign(message).signature
