"""Keeps secrets out of workflows, policies and the other files that are recorded.

A workflow version is kept permanently and travels in every bundle, so a secret in one cannot be taken back.
"""

import re

from evalledger_host.yaml_file import D, YamlFile
from evalledger_kernel.credentials import ALWAYS_SECRET, SOMETIMES_SECRET, secrets_in
from evalledger_schemas.workflow import WorkflowFile

_SECRET_WORD = (
    "KEYS?|TOKEN|SECRETS?|PASS(WORD|WD|PHRASE)?|PWD?|PIN|PAT|CREDENTIALS?|AUTH(ORIZATION)?|COOKIE|SALT|DSN|WEBHOOK"
)
_ENDS_AS_SECRET = re.compile(rf"(^|_)({_SECRET_WORD})$", re.IGNORECASE)
_HAS_SECRET_WORD = re.compile(rf"(^|_)({_SECRET_WORD})_", re.IGNORECASE)
_SMALL_SETTING = re.compile(r"[0-9.]{0,4}|true|false|yes|no|on|off", re.IGNORECASE)
_SECRET_VALUE = re.compile(
    r"""
    ://[^/\s]*@                                                # a URL with a user in it
    | (key|token|secret|password|pwd|sig|authorization)["']?\s*[=:]  # a query, a connection string or JSON
    | \bbearer\s | -----BEGIN
    | \b(sk|pk|rk|gsk|hf|gh[a-z]|xox[a-z])[-_][\w-]{8}           # the prefixes of well-known keys
    | [0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}
    | (?=[a-z]{0,19}[0-9])[a-z0-9]{20}                         # a long run of letters and digits
    """,
    re.IGNORECASE | re.VERBOSE,
)


def may_be_secret(name: str, value: str) -> bool:
    """Tells whether a value is unsafe to copy into a workflow. It is wider than what a workflow is refused for."""
    if ALWAYS_SECRET.search(name) or SOMETIMES_SECRET.search(name) or _ENDS_AS_SECRET.search(name):
        return True
    if any(secrets_in({"env": {name: value}})):
        return True
    return bool(_SECRET_VALUE.search(value) or (_HAS_SECRET_WORD.search(name) and not _SMALL_SETTING.fullmatch(value)))


def parse_without_secrets(source: YamlFile, model: type[D]) -> D | None:
    """Parses a file whose content is recorded permanently, and reports each secret in it."""
    advice = "remove it, and name it under `secrets`" if model is WorkflowFile else "remove it"
    document = source.parse(model)
    for place, words in secrets_in(source.data):
        source.report(place, f"{words}, and this file is recorded permanently: {advice}")
    return document
