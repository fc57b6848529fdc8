"""Requires a workflow to account for every name in its `.env` files, and proposes declarations for `init`.

Such a file is never packed, so a run would otherwise test the suite with other settings than its authors see.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from evalledger_host.providers import PROVIDERS
from evalledger_host.workflows.env_files import EnvSearch, EnvVariable
from evalledger_host.workflows.resolution import PackedWorkflow
from evalledger_kernel.credentials import ALWAYS_SECRET, SOMETIMES_SECRET, secrets_in
from evalledger_schemas.errors import FileProblem, ProblemsError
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

# A host grants a secret by putting it in an HTTP header, which is no way to use these.
_NOT_FOR_A_HEADER = re.compile(r"^(EVALLEDGER|AWS)_|(ACCESS|PRIVATE|SECRET|SIGNING|ENCRYPTION)_KEY$", re.IGNORECASE)
_FOR_A_HEADER = re.compile(r"(KEY|TOKEN)$", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"(?<![a-z0-9])(your|xxx+|changeme)(?![a-z0-9])|^<.*>$|\.\.\.$", re.IGNORECASE)


def may_be_secret(name: str, value: str) -> bool:
    """Tells whether a value is unsafe to copy into a workflow. It is wider than what a workflow is refused for."""
    if ALWAYS_SECRET.search(name) or SOMETIMES_SECRET.search(name) or _ENDS_AS_SECRET.search(name):
        return True
    if any(secrets_in({"env": {name: value}})):
        return True
    return bool(_SECRET_VALUE.search(value) or (_HAS_SECRET_WORD.search(name) and not _SMALL_SETTING.fullmatch(value)))


def _gateway_variables(secrets: list[str]) -> dict[str, str]:
    """Maps each variable that the gateway sets to its own address, to the secret for which it does so."""
    return {name: secret for secret in secrets if secret in PROVIDERS for name in PROVIDERS[secret].url_variables}


def _problem_with(variable: EnvVariable, by_subject: bool, workflow: WorkflowFile) -> str | None:
    """Says how the workflow fails to account for a variable, or returns None if it does."""
    name = variable.name
    subject = workflow.subject
    section, declared = ("subject", subject) if by_subject and subject else ("environment", workflow.environment)
    secrets = [*declared.secrets, *(subject.secrets if subject else ())]
    if name in workflow.environment.ignore_env or name in secrets:
        return None
    set_aside = "list it under `environment.ignoreEnv`"
    if secret := _gateway_variables(secrets).get(name):
        return f"only the host says where {secret} is sent; set `{name}` there, and {set_aside}"
    if name not in declared.env:
        key = "secrets" if may_be_secret(name, variable.value) else "env"
        return (
            f"the suite would load `{name}`, but this file is never packed; "
            f"declare it under `{section}.{key}`, or {set_aside} to run without it"
        )
    if declared.env[name] != variable.value:
        return (
            f"`{name}` has another value here than under `{section}.env`; "
            f"make them agree, or {set_aside} to run with the workflow's"
        )
    return None


def _files_outside(resolved: PackedWorkflow, search: EnvSearch) -> Iterator[FileProblem]:
    """Reports each file that the framework requires and that is outside the root, where no empty one can be packed."""
    for path in search.required_files():
        if not path.is_relative_to(resolved.source_root):
            message = (
                f"the framework is told to load {os.path.relpath(path)}, which leaves the suite's root; "
                "move it, or set `root:`"
            )
            yield resolved.source.problem(("runner",), message)


def env_problems(resolved: PackedWorkflow) -> list[FileProblem]:
    """Lists each name that the suite would load, and that the workflow neither declares alike nor ignores."""
    search = EnvSearch(resolved)
    try:
        every_loader = search.loaded()
    except ProblemsError as unreadable:
        return list(unreadable.problems)
    problems = [
        FileProblem(os.path.relpath(variable.file), variable.line, message)
        for loaded in every_loader
        for variable in loaded.variables.values()
        if (message := _problem_with(variable, loaded.by_subject, resolved.workflow))
    ]
    return list(dict.fromkeys([*problems, *_files_outside(resolved, search)]))


@dataclass
class EnvDeclarations:
    """How a new workflow declares the names in its `.env` files. `ignored` says why each other one is ignored."""

    secrets: list[str]
    env: dict[str, str] = field(default_factory=dict)
    ignored: dict[str, str] = field(default_factory=dict)


def is_placeholder(value: str) -> bool:
    """Says whether a value is empty, or only shows what to put there."""
    return not value or bool(_PLACEHOLDER.search(value))


def is_header_key(name: str) -> bool:
    """Says whether a variable is named like the key of a web API, which a host can grant."""
    return bool(_FOR_A_HEADER.search(name) and not _NOT_FOR_A_HEADER.search(name))


def propose_declarations(resolved: PackedWorkflow, drafted: EnvDeclarations) -> EnvDeclarations:
    """Adds each name that a new suite would load to the drafted ones. It copies no value that may be a secret."""
    variables: dict[str, EnvVariable] = {}
    for loaded in EnvSearch(resolved).loaded():
        for name, variable in loaded.variables.items():
            variables.setdefault(name, variable)
    grantable = [
        name for name, variable in variables.items() if is_header_key(name) and not is_placeholder(variable.value)
    ]
    declarations = EnvDeclarations(sorted({*drafted.secrets, *grantable}), dict(drafted.env))
    addresses = _gateway_variables(declarations.secrets)
    for name, variable in variables.items():
        if name in declarations.secrets:
            continue
        if drafted.env.get(name, variable.value) != variable.value:
            declarations.ignored[name] = "the workflow gives it another value"
        elif name in addresses:
            declarations.ignored[name] = f"set it on the host, which alone says where {addresses[name]} is sent"
        elif may_be_secret(name, variable.value):
            cause = "it is not filled in" if is_placeholder(variable.value) else "no host can grant one of its kind"
            declarations.ignored[name] = f"it looks like a secret, and {cause}"
        elif not declarations.env.keys() >= set(variable.references):
            declarations.ignored[name] = "it is made from a secret, or from a variable of this machine"
        else:
            declarations.env[name] = variable.value
    return declarations
