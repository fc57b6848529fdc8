"""Recognises a credential file by its name or its content, so that it is not packed."""

import re
from pathlib import Path

from evalledger_host.files import open_input
from evalledger_host.recording.credential_search import find_credential, find_credential_in_text
from evalledger_kernel.credentials import mask_credentials
from evalledger_schemas.errors import BadInputError, FileProblem

_NAME = re.compile(
    r"""/(
        id_(rsa|dsa|ecdsa|ed25519)(_sk)?
        | [^/]*\.(pem|key|p8|p12|pfx|jks|keystore|ppk|kdbx|tfstate|tfstate\.backup|env)
        | \.env[-_][^/.]* | [^/]*\.env\.(local|dev|development|staging|prod|production|bak|backup|old|orig)
        | \.(envrc|npmrc|netrc|pypirc|pgpass|git-credentials|htpasswd|dockercfg|s3cfg|vault-token|dev\.vars) | _netrc
        | \.aws/credentials | \.docker/config\.json | \.kube/config | kubeconfig | \.streamlit/secrets\.toml
        | ([^/]*service[-_]?account[^/]*|client_secrets?(_[^/]*)?|(application_default_)?credentials)\.json
    )$""",
    re.IGNORECASE | re.VERBOSE,
)
_TEMPLATE = re.compile(r"([^/]*[._-])?(example|sample|template)(\.env|\.json)?", re.IGNORECASE)
_PUBLIC_PEM = re.compile(rb"-----BEGIN [A-Z0-9 ]*(CERTIFICATE|PUBLIC KEY|PARAMETERS|CRL)")
_SWITCH = re.compile(rb"[a-z-]+ *= *(true|false)")
_OPENING_BYTES = 1 << 16


def _has_only_switches(opening: bytes) -> bool:
    """Tells whether each line is such as `engine-strict=true`, which leaves no place for a secret."""
    lines = [line.strip() for line in opening.splitlines() if line.strip()]
    return len(opening) < _OPENING_BYTES and bool(lines) and all(map(_SWITCH.fullmatch, lines))


def _has_credential_name(path: Path, opening: bytes) -> bool:
    """Says whether a file is named like a credential file.

    A template or a certificate with such a name does not count. Its content is searched like any other file's.
    """
    if path.name == ".npmrc" and _has_only_switches(opening):
        return False
    is_public = _PUBLIC_PEM.search(opening) and b"PRIVATE KEY" not in opening
    return bool(_NAME.search(str(path))) and not _TEMPLATE.fullmatch(path.name) and not is_public


def credential_problem(name: str, source: Path, packed: Path) -> FileProblem | None:
    """Says why a file must not be packed. `packed` has the bytes that were pinned, and may be a copy of `source`."""
    with open_input(packed, name) as file:
        opening = file.read(_OPENING_BYTES)
        if _has_credential_name(source, opening) or _has_credential_name(source.resolve(), opening):
            return FileProblem(name, None, "this has the name of a credential file")
        try:
            sighting = find_credential(file, name)
        except BadInputError:  # A suite may hold an archive that we cannot read.
            sighting = find_credential_in_text(file)
    if sighting is None:
        return None
    if sighting.member:
        return FileProblem(
            name, None, f"its member {mask_credentials(sighting.member)} holds what looks like {sighting.kind}"
        )
    return FileProblem(name, sighting.line, f"this holds what looks like {sighting.kind}")
