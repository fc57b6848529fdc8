"""A fake credential of each kind, and searches for them. They are built from pieces, so scanners see no leak here."""

import base64
import hashlib
import io
import zipfile
from pathlib import Path


def noise(seed, length=40):
    """Returns random-looking letters and digits, always the same for a seed."""
    text = base64.b64encode(hashlib.shake_256(seed.encode()).digest(length * 2)).decode()
    return text.replace("+", "").replace("/", "")[:length]


def _pem(word):
    return f"-----{word} RSA PRIVATE" + " KEY-----"


# Each text, with the part of it that must never be seen again.
FAKE_CREDENTIALS = {
    name: (form.format(secret), secret)
    for name, form, secret in [
        ("openai", "sk" + "-proj-{}", noise("openai", 64)),
        ("anthropic", "sk" + "-ant-api03-{}-AA", noise("anthropic", 90)),
        ("google", "AI" + "za{}", noise("google", 35)),
        ("aws", "AK" + "IA{}", noise("aws", 16).upper()),
        ("aws secret", "aws_secret_access" + "_key = {}", noise("aws secret")),
        ("azure", "api-" + "key: {}", hashlib.md5(b"azure").hexdigest()),
        ("github", "gh" + "p_{}", noise("github", 36)),
        ("hugging face", "h" + "f_{}", noise("hf", 34)),
        ("jwt", "ey" + "JhbGciOiJIUzI1NiJ9.ey" + "JzdWIiOiIxIn0.{}", noise("jwt", 43)),
        ("bearer", "Bear" + "er {}", noise("bearer", 32)),
        ("url", "postgres://app:" + "{}@db.internal/app", "tr0ub4dor"),
        ("pem", f"{_pem('BEGIN')}\n{{}}\n{noise('more', 64)}\nQg==\n{_pem('END')}", noise("pem", 64)),
        ("own token", "evl" + "_default_0123456789abcdef_{}", hashlib.sha256(b"own").hexdigest()),
    ]
}
KEY = FAKE_CREDENTIALS["openai"][0]
EVERY_KIND = " and ".join(text for text, _ in FAKE_CREDENTIALS.values())


def leaked(data):
    """Returns the kinds of credential whose secret, or the start of it, is in the text or zip archive."""
    data = data if isinstance(data, bytes) else data.encode()
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            data += b"".join(map(archive.read, archive.infolist()))
    return [name for name, (_, secret) in FAKE_CREDENTIALS.items() if secret[:12].encode() in data]


def leaked_under(*paths):
    """Returns the kinds of credential found in each file under those paths, leaving out clean files."""
    files = [file for path in map(Path, paths) for file in (path, *path.rglob("*")) if file.is_file()]
    assert files
    found = {str(file): leaked(file.read_bytes()) for file in files}
    return {file: kinds for file, kinds in found.items() if kinds}
