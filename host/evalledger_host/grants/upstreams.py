"""Pairs each secret with the one address that it may be sent to. Only the host's own settings choose that address."""

from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from evalledger_host.grants.config import HostEnvironment
from evalledger_host.providers import KEY_HEADERS, PROVIDERS
from evalledger_host.sandbox.failures import UnsupportedError
from evalledger_schemas.capabilities import WebAddress
from evalledger_schemas.config import ProviderApi, SecretSettings


@dataclass(frozen=True)
class Upstream:
    """A server that the gateway forwards calls to, with its credential.

    `name` is the name of its secret or, if it takes none, its destination. `url` has no final slash.
    """

    name: str
    url: str
    api: ProviderApi
    secret: str = field(default="", repr=False)
    header: str = "Authorization"
    url_variables: tuple[str, ...] = ()
    prices: str | None = None

    @property
    def credential(self) -> dict[str, str]:
        """The header that carries the secret, or no header if there is no secret."""
        scheme = "Bearer " if self.header.lower() == "authorization" else ""
        return {self.header: scheme + self.secret} if self.secret else {}


def base_url_override(name: str, host_env: HostEnvironment) -> str | None:
    """Returns the base URL that the host's variables set for a provider's key, if they set one.

    A person who has pointed their own client elsewhere holds a key for that place, not for the provider.
    """
    for variable in PROVIDERS[name].url_variables:
        if text := host_env.variables.get(variable, "").strip():
            try:
                return TypeAdapter(WebAddress).validate_python(text)
            except ValidationError:
                raise UnsupportedError("invalid_setting", f"{variable} must be a URL with no password in it") from None
    return None


def _granted_secret(name: str, team: str, host_env: HostEnvironment) -> SecretSettings:
    if name.upper().startswith("EVALLEDGER_"):
        raise UnsupportedError("secret_not_granted", f"{name}: evalledger's own credentials are never given to a suite")
    if secret := host_env.team(team).secrets.get(name):
        return secret
    if host_env.personal and name in PROVIDERS:
        return SecretSettings()
    entry = f"[{name}]" if name in PROVIDERS else f"{{{name}: {{url: https://...}}}}"
    raise UnsupportedError(
        "secret_not_granted",
        f"this host does not grant the secret {name}; to allow it, put `teams: {{{team}: {{secrets: {entry}}}}}` "
        f"in its {host_env.path.name}",
    )


def _address(name: str, secret: SecretSettings, api: ProviderApi, host_env: HostEnvironment) -> str:
    url = secret.url or (None if secret.variable else base_url_override(name, host_env)) or PROVIDERS[name].url
    if not url:
        variable = PROVIDERS[name].url_variables[0]
        message = f"{name} has no address: set {variable} on the host, or give it a `url` in {host_env.path.name}"
        raise UnsupportedError("missing_secret", message)
    if api == "azure":  # Its clients add this themselves.
        return url.rstrip("/").removesuffix("/openai/v1").removesuffix("/openai")
    return url.rstrip("/")


def upstream_for(name: str, team: str, host_env: HostEnvironment) -> Upstream:
    """Returns the upstream of a secret that a workflow declares. Raises if it is not granted or not set."""
    secret, provider = _granted_secret(name, team, host_env), PROVIDERS.get(name)
    variable = secret.variable or name
    if not (value := host_env.variables.get(variable, "").strip()):
        raise UnsupportedError("missing_secret", f"the secret {name} is missing: set {variable} on the host")
    if not (value.isascii() and value.isprintable()):
        raise UnsupportedError("missing_secret", f"{variable} on the host holds characters that no header can carry")
    api = secret.api or (provider.api if provider else "http")
    stem = name.removesuffix("_KEY").removesuffix("_TOKEN").removesuffix("_API")
    usual = provider.url_variables if provider else (f"{stem}_BASE_URL",)
    return Upstream(
        name=name,
        url=_address(name, secret, api, host_env),
        api=api,
        secret=value,
        header=secret.header or KEY_HEADERS.get(api, "Authorization"),
        url_variables=(secret.url_variable,) if secret.url_variable else usual,
        prices=provider.prices if provider else None,
    )
