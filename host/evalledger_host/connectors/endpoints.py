"""Works out the URL, API and key of a judge's model, and a connector's key, from the host's own settings alone."""

from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from evalledger_host.connectors.exchange import NotRunError
from evalledger_host.grants.config import HostEnvironment
from evalledger_host.grants.upstreams import Upstream, base_url_override
from evalledger_host.providers import KEY_HEADERS, OPENAI_COMPATIBLE_PATHS, PROVIDERS
from evalledger_host.sandbox.failures import UnsupportedError
from evalledger_schemas.config import ModelSettings, ProviderApi

_USUAL_KEYS = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY", "azure": "AZURE_OPENAI_API_KEY"}
_AZURE_VERSION = "2024-10-21"
# Anthropic keeps each version, and this is the one that servers which imitate its API know too.
_ANTHROPIC_VERSION = "2023-06-01"


@dataclass(frozen=True)
class ModelEndpoint:
    """Where a judge's requests go. `upstream` has the endpoint's name for the model, its key and its price list."""

    url: str
    upstream: Upstream

    @property
    def headers(self) -> dict[str, str]:
        version = {"anthropic-version": _ANTHROPIC_VERSION} if self.upstream.api == "anthropic" else {}
        return {"Content-Type": "application/json", **version, **self.upstream.credential}


def not_configured(what: str, host_env: HostEnvironment) -> NotRunError:
    return NotRunError("not_configured", f"this host's {host_env.path.name} has no {what}; give --config")


def read_secret(variable: str | None, host_env: HostEnvironment) -> str:
    """Returns the value of the host's variable, or an empty string if no variable is named."""
    value = host_env.variables.get(variable or "", "").strip()
    if variable and not (value and value.isascii() and value.isprintable()):
        raise NotRunError("connector_auth", f"{variable} is not set on the host, or holds what no header can carry")
    return value


def _base_url(model: ModelSettings, variable: str, host_env: HostEnvironment) -> str:
    if model.url:
        return model.url
    provider = PROVIDERS[variable]
    try:
        url = base_url_override(variable, host_env) or provider.url
    except UnsupportedError as error:
        raise NotRunError("not_configured", error.message) from None
    if not url:
        raise NotRunError("not_configured", f"give the model a `url`, or set {provider.url_variables[0]}")
    return url.rstrip("/") + OPENAI_COMPATIBLE_PATHS["gemini"] if provider.api == "gemini" else url


def _api_of(model: ModelSettings, variable: str, url: str) -> ProviderApi:
    if model.api:
        return model.api
    if variable in PROVIDERS and PROVIDERS[variable].api in ("anthropic", "azure"):
        return PROVIDERS[variable].api
    if urlsplit(url).hostname == "api.anthropic.com":
        return "anthropic"
    if model.api_version or "/openai/deployments/" in url or "api-version=" in url:
        return "azure"
    return "openai"


def _azure_path(
    path: str, query: dict[str, str], model: ModelSettings, deployment: str, host_env: HostEnvironment
) -> str:
    """Returns the path for an Azure resource, deployment or `v1` API, and adds the version to `query`."""
    if model.api_version:
        query["api-version"] = model.api_version
    if path.endswith("/v1"):
        return path
    query.setdefault("api-version", host_env.variables.get("OPENAI_API_VERSION", "").strip() or _AZURE_VERSION)
    if "/deployments/" in path or path.endswith("/models"):
        return path
    return f"{path.removesuffix('/openai')}/openai/deployments/{quote(deployment, safe='')}"


def _request_url(api: str, base: str, model: ModelSettings, name: str, host_env: HostEnvironment) -> str:
    parts = urlsplit(base)
    path, query = parts.path.rstrip("/"), dict(parse_qsl(parts.query))
    if api == "anthropic":
        path = path.removesuffix("/v1/messages").removesuffix("/v1") + "/v1/messages"
    else:
        path = path.removesuffix("/chat/completions")
        if api == "azure":
            path = _azure_path(path, query, model, name, host_env)
        path += "/chat/completions"
    return parts._replace(path=path, query=urlencode(query)).geturl()


def endpoint_of(name: str, host_env: HostEnvironment) -> ModelEndpoint:
    """Returns the named model's endpoint. Raises `NotRunError` if this host lacks its address or its key."""
    model = host_env.config.models.get(name)
    if model is None:
        raise not_configured(f"model `{name}`", host_env)
    variable = model.secret or ("" if model.url else _USUAL_KEYS[model.api or "openai"])
    base = _base_url(model, variable, host_env)
    api, model_name = _api_of(model, variable, base), model.model or name
    prices = PROVIDERS[variable].prices if variable in PROVIDERS else None
    upstream = Upstream(
        model_name,
        base.rstrip("/"),
        api,
        read_secret(variable, host_env),
        model.header or KEY_HEADERS.get(api, "Authorization"),
        prices="azure" if api == "azure" else prices,
    )
    return ModelEndpoint(_request_url(api, base, model, model_name, host_env), upstream)
