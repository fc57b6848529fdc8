"""Works out the keys, variables and hosts that a suite needs, from the code that it reaches.

A declared key that is unset stops a run, and so does a declared host that is not granted. So a key that the code only
may use is declared if this machine has it, or if the suite would otherwise have no model.
"""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from evalledger_host.providers import PROVIDERS
from evalledger_host.workflows.discovery import model_clients
from evalledger_host.workflows.discovery.model_clients import AZURE_KEY, MODEL_KEYS, OPENAI_KEY, PROVIDER_KEYS
from evalledger_host.workflows.discovery.python_code import (
    calls_in,
    imported_names,
    keyword_of,
    last_name,
    literal_text,
    unconditional_nodes,
)
from evalledger_host.workflows.discovery.reach import PythonFile, Reach
from evalledger_host.workflows.env_names import is_header_key
from evalledger_schemas.capabilities import destination_of

_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]+")
_NODE_VARIABLE = re.compile(r"""process\.env(?:\.|\[["'])([A-Z][A-Z0-9_]+)""")
_NODE_ADDRESS = re.compile(
    r"""(?:\bfetch\(|\baxios(?:\.\w+)?\(|\bbaseU(?:RL|rl):)\s*(?:["'`](http[^"'`\s]+)|(?:`\$\{)?(\w+))"""
)
_HTTP_LIBRARIES = ("requests", "httpx", "aiohttp", "urllib", "urllib3")
_HTTP_CALLS = ("get", "post", "put", "patch", "delete", "urlopen", "Request")
_EXAMPLE_HOST = re.compile(r"(.*\.)?(example(\.\w+)?|test|invalid|testserver):\d+")
# A suite runs without the keys of these services, which only watch it.
_MONITORING = ("LANGFUSE", "LANGSMITH", "LANGCHAIN", "CONFIDENT", "SENTRY", "WANDB", "LOGFIRE", "OPIK", "PHOENIX")
# DeepEval's other metrics ask a model, which is OpenAI's unless the suite says otherwise.
_NEEDS_NO_JUDGE = re.compile(r"Base\w*|ExactMatch\w*|PatternMatch\w*|ToolCorrectness\w*|[a-z_]+")


@dataclass
class Needs:
    """What a suite asks of its machine. It cannot start without the `required` variables, and may read the others."""

    required: set[str] = field(default_factory=set)
    optional: set[str] = field(default_factory=set)
    set_by_code: set[str] = field(default_factory=set)
    addresses: set[str] = field(default_factory=set)
    packages: set[str] = field(default_factory=set)
    may_use_ollama: bool = False

    def add_provider(self, provider: str | None, is_required: bool) -> None:
        """Adds the key or the address of a model's provider."""
        if provider == "ollama":
            self.may_use_ollama = True
            self.addresses.update([model_clients.OLLAMA_ADDRESS] if is_required else [])
        elif provider:
            (self.required if is_required else self.optional).add(PROVIDER_KEYS[provider])

    def keys(self, available: Collection[str], in_template: Collection[str], is_mocked: bool) -> list[str]:
        """Chooses the keys to declare, given the variables that this machine has and that `.env.example` names."""
        named = set(filter(is_header_key, self.required | self.optional))
        chosen = (self.required - self.set_by_code | set(available)) & named
        unset = named - chosen - self.set_by_code
        if not is_mocked and not self.optional & MODEL_KEYS & set(available):
            models = unset & MODEL_KEYS
            chosen |= models.intersection(in_template) or models
            if not named.intersection(available):
                chosen |= {key for key in unset.intersection(in_template) if not key.startswith(_MONITORING)}
        for key, other in model_clients.SAME_KEY.items():
            if key in chosen and key not in available and (other in available or other in chosen):
                chosen = chosen - {key} | {other}
        return sorted(chosen)

    def hosts(self, keys: Collection[str], variables: Mapping[str, str]) -> list[str]:
        """Returns the hosts to declare: those that the code calls, but for the ones that the gateway serves."""
        found = set()
        from_variables = [value for name, value in variables.items() if name.endswith(("_URL", "_ENDPOINT", "_HOST"))]
        is_only_model = self.may_use_ollama and not self.optional.intersection(keys, MODEL_KEYS)
        for address in (*self.addresses, *from_variables, model_clients.OLLAMA_ADDRESS if is_only_model else ""):
            if re.match(r"https?://[^{}$]+?(/|$)", address):
                with suppress(ValueError):
                    found.add(destination_of(address))
        served = {destination_of(PROVIDERS[key].url) for key in keys if key in PROVIDERS and PROVIDERS[key].url}
        return sorted(host for host in found - served if not _EXAMPLE_HOST.fullmatch(host))


def _is_environ(node: ast.AST) -> bool:
    return last_name(node) == "environ"


def _settings_fields(file: PythonFile) -> Iterator[tuple[str, bool]]:
    """Yields each variable of a pydantic settings class, and whether it has no default."""
    for node in file.used.body:
        if isinstance(node, ast.ClassDef) and "BaseSettings" in map(last_name, node.bases):
            prefix = re.search(r"env_prefix ?= ?'(\w*)'", ast.unparse(node))
            for line in node.body:
                if isinstance(line, ast.AnnAssign):
                    yield f"{prefix[1] if prefix else ''}{last_name(line.target)}".upper(), line.value is None


def _add_variables(needs: Needs, file: PythonFile) -> set[str]:
    """Adds the variables that a file reads or sets, and returns the names of those that it reads."""
    always_run = set(unconditional_nodes(file.used))
    read = dict(_settings_fields(file))
    for node in ast.walk(file.used):
        match node:
            case ast.Assign(targets=[ast.Subscript(value=owner, slice=name)], value=value) if _is_environ(owner):
                if file.constants.value(value) is not None:
                    needs.set_by_code.add(literal_text(name) or "")
            case ast.Subscript(value=owner, slice=name, ctx=ast.Load()) if _is_environ(owner):
                variable = file.constants.value(name) or ""
                is_certain = node in always_run or (is_header_key(variable) and variable not in MODEL_KEYS)
                read[variable] = read.get(variable, False) or is_certain
            case ast.Call(func=function, args=[name, *_]):
                on_environ = isinstance(function, ast.Attribute) and _is_environ(function.value)
                if last_name(node) == "setenv" or (on_environ and last_name(node) == "setdefault"):
                    needs.set_by_code.add(literal_text(name) or "")
                elif last_name(node) == "getenv" or (on_environ and last_name(node) == "get"):
                    read.setdefault(file.constants.value(name) or "", False)
            case ast.Constant(value=str(text)) if text in MODEL_KEYS:
                read.setdefault(text, False)
    for variable, is_required in read.items():
        if _VARIABLE.fullmatch(variable):
            (needs.required if is_required else needs.optional).add(variable)
    return set(read)


def _add_clients(needs: Needs, providers: set[str], named: Collection[str], code: str) -> None:
    """Adds the usual key of each client, unless the code names another key for the same API."""
    if "AzureOpenAI" in code or "AzureChatOpenAI" in code:
        needs.optional.add(AZURE_KEY)
        if not re.search(r"\b(Async|Chat)?OpenAI\(", code):
            providers.discard("openai")
    apis = {PROVIDERS[key].api if key in PROVIDERS else "openai" for key in MODEL_KEYS.intersection(named)}
    for provider in providers:
        key = PROVIDER_KEYS.get(provider, "")
        if key not in PROVIDERS or PROVIDERS[key].api not in apis:
            needs.add_provider(provider, is_required=False)


def _add_addresses(needs: Needs, file: PythonFile, imported: Collection[str]) -> None:
    uses_http = model_clients.imports_any(imported, _HTTP_LIBRARIES)
    for call in calls_in(file.used):
        needs.addresses.add(file.constants.start_of(keyword_of(call, "base_url", "api_base")))
        if uses_http and last_name(call) in _HTTP_CALLS:
            needs.addresses.add(file.constants.start_of(call.args[0] if call.args else keyword_of(call, "url")))


def _add_deepeval_judge(needs: Needs, file: PythonFile, imported: Collection[str], has_own_judge: bool) -> None:
    metrics = {name.rpartition(".")[2] for name in imported if name.startswith("deepeval.metrics.")}
    for metric in (name for name in metrics if not _NEEDS_NO_JUDGE.fullmatch(name)):
        models = [keyword_of(call, "model", None) for call in calls_in(file.used) if last_name(call) == metric]
        is_default = any(model is None or literal_text(model) for model in models)
        if is_default or not has_own_judge:
            needs.required.add(OPENAI_KEY)


def add_needs_of_code(needs: Needs, reach: Reach) -> None:
    """Adds what the Python and the JavaScript that a suite reaches need."""
    has_own_judge = model_clients.imports_any(reach.python_imports, ["deepeval.models"])
    uses_router = model_clients.imports_any(reach.python_imports, model_clients.ROUTERS)
    for file in reach.python.values():
        imported = imported_names(file.used) & reach.python_imports
        named = _add_variables(needs, file)
        _add_clients(needs, model_clients.providers_imported(imported), named, ast.unparse(file.used))
        _add_addresses(needs, file, imported)
        _add_deepeval_judge(needs, file, imported, has_own_judge)
        for node in ast.walk(file.used) if uses_router else ():
            if (text := literal_text(node)) and re.fullmatch(r"[\w./:-]{5,80}", text):
                needs.add_provider(model_clients.provider_of(text), is_required=False)
    for text in reach.scripts.values():
        named = set(_NODE_VARIABLE.findall(text))
        needs.optional |= named
        for address, name in _NODE_ADDRESS.findall(text):
            assigned = re.findall(rf"""\b{name} *=[^;\n]*?["'`](http[^"'`\s]+)""", text) if name else []
            needs.addresses.update([address, *assigned])
        imported = {name for name in reach.node_imports if re.search(rf"""["']{re.escape(name)}["'/]""", text)}
        _add_clients(needs, model_clients.providers_imported(imported), named, text)


def uses_mocks(reach: Reach) -> bool:
    """Says whether the tests replace parts of the application, which then may call no model at all."""
    code = (ast.unparse(file.used) for file in reach.python.values() if file.side == "tests")
    return any(re.search(r"\b(\w*Mock|mocker|patch|monkeypatch\.setattr|respx|vcr)\b", text) for text in code)
