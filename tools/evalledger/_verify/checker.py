"""The other process of `signatures`. It answers with the question's tag, and a byte for each message: 1 if good."""

import marshal
import os
import sys
from contextlib import suppress

from nacl.bindings import crypto_sign_open
from nacl.exceptions import CryptoError


def _is_good(asked: tuple[bytes, bytes] | None) -> bool:
    try:
        return asked is not None and crypto_sign_open(asked[1], asked[0]) is not None
    except CryptoError:
        return False


if __name__ == "__main__":
    with suppress(BrokenPipeError, EOFError):
        while size := int.from_bytes(sys.stdin.buffer.read(4)):
            tag, messages = marshal.loads(sys.stdin.buffer.read(size))
            os.write(1, tag + bytes(map(_is_good, messages)))
