"""AES-256-GCM under one key for each object, so that destroying the key destroys the object.

An object is a series of segments. A segment's nonce is its number, which is safe because no key is used for
a second object. The object's key is wrapped by the store's, bound to the object's address.
"""

import os
from collections.abc import Iterable, Iterator

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

SEGMENT_BYTES = 1 << 20
SEALED_SEGMENT_BYTES = SEGMENT_BYTES + 16
_NONCE_BYTES = 12
WRAPPED_KEY_BYTES = _NONCE_BYTES + 32 + 16


class Cipher:
    def __init__(self, store_key: bytes) -> None:
        self._wrapper = AESGCM(store_key)

    def seal(self, address: str, segments: Iterable[bytes]) -> tuple[bytes, Iterator[bytes]]:
        """The wrapped key and the sealed segments."""
        key, nonce = os.urandom(32), os.urandom(_NONCE_BYTES)
        cipher = AESGCM(key)
        return nonce + self._wrapper.encrypt(nonce, key, address.encode()), (
            cipher.encrypt(number.to_bytes(_NONCE_BYTES), segment, None) for number, segment in enumerate(segments)
        )

    def _unwrap(self, address: str, wrapped_key: bytes) -> bytes:
        return self._wrapper.decrypt(wrapped_key[:_NONCE_BYTES], wrapped_key[_NONCE_BYTES:], address.encode())

    def opens(self, address: str, wrapped_key: bytes) -> bool:
        try:
            self._unwrap(address, wrapped_key)
        except (InvalidTag, ValueError):
            return False
        return True

    def unseal(self, address: str, wrapped_key: bytes, segments: Iterable[bytes]) -> Iterator[bytes]:
        cipher = AESGCM(self._unwrap(address, wrapped_key))
        for number, segment in enumerate(segments):
            yield cipher.decrypt(number.to_bytes(_NONCE_BYTES), segment, None)
