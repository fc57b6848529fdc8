"""Encrypts each object with AES-256-GCM under a key of its own, so that destroying the key destroys the object.

An object is a series of segments. A segment's nonce is its number, which is safe because no key is used for a second
object. The object's key is wrapped by the store's, bound to the object's address.
"""

import os
from collections.abc import Iterable, Iterator

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

SEGMENT_BYTES = 1 << 20
ENCRYPTED_SEGMENT_BYTES = SEGMENT_BYTES + 16
_NONCE_BYTES = 12
WRAPPED_KEY_BYTES = _NONCE_BYTES + 32 + 16


def in_segments(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the same bytes in segments, each of which but the last has `SEGMENT_BYTES`."""
    pending = bytearray()
    for block in blocks:
        pending += block
        while len(pending) >= SEGMENT_BYTES:
            yield bytes(pending[:SEGMENT_BYTES])
            del pending[:SEGMENT_BYTES]
    if pending:
        yield bytes(pending)


class Cipher:
    """Encrypts and decrypts objects, wrapping their keys with the store's key."""

    def __init__(self, store_key: bytes) -> None:
        self._wrapper = AESGCM(store_key)

    def encrypt(self, address: str, segments: Iterable[bytes]) -> tuple[bytes, Iterator[bytes]]:
        """Encrypts segments under a new key, and returns the wrapped key and the encrypted segments."""
        key = os.urandom(32)
        nonce = os.urandom(_NONCE_BYTES)
        cipher = AESGCM(key)
        wrapped_key = nonce + self._wrapper.encrypt(nonce, key, address.encode())
        return wrapped_key, (
            cipher.encrypt(number.to_bytes(_NONCE_BYTES), segment, None) for number, segment in enumerate(segments)
        )

    def _unwrap(self, address: str, wrapped_key: bytes) -> bytes:
        return self._wrapper.decrypt(wrapped_key[:_NONCE_BYTES], wrapped_key[_NONCE_BYTES:], address.encode())

    def can_unwrap(self, address: str, wrapped_key: bytes) -> bool:
        """Says whether this store's key unwraps the object's."""
        try:
            self._unwrap(address, wrapped_key)
        except (InvalidTag, ValueError):
            return False
        return True

    def decrypt(self, address: str, wrapped_key: bytes, segments: Iterable[bytes]) -> Iterator[bytes]:
        """Yields the decrypted segments. It raises `InvalidTag` if anything was altered."""
        cipher = AESGCM(self._unwrap(address, wrapped_key))
        for number, segment in enumerate(segments):
            yield cipher.decrypt(number.to_bytes(_NONCE_BYTES), segment, None)
