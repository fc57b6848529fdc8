"""A script that checks batches of signatures, which `signatures.py` runs as a child process.

It replies with the batch's tag and one byte for each message: 1 if the signature is valid. It imports nothing of ours,
so that it starts quickly.
"""

import marshal
import os
import sys
from contextlib import suppress

from nacl.bindings import crypto_sign_open
from nacl.exceptions import CryptoError


def _is_valid(key_and_message: tuple[bytes, bytes] | None) -> bool:
    if key_and_message is None:
        return False
    key, signed_message = key_and_message
    try:
        return crypto_sign_open(signed_message, key) is not None
    except CryptoError:
        return False


if __name__ == "__main__":
    with suppress(BrokenPipeError, EOFError):
        while size := int.from_bytes(sys.stdin.buffer.read(4)):
            tag, messages = marshal.loads(sys.stdin.buffer.read(size))
            os.write(1, tag + bytes(map(_is_valid, messages)))
