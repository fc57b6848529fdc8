"""Where a connector or a judge's model is, and its credential. Both come from the host's own settings alone."""

from evalledger_host.connectors.exchange import NotRunError
from evalledger_host.grants.config import Authority
from evalledger_host.grants.providers import PROVIDERS
from evalledger_host.grants.upstreams import Upstream, own_address
from evalledger_host.sandbox.stops import UnsupportedError


def not_configured(what: str, authority: Authority) -> NotRunError:
    return NotRunError("not_configured", f"this host's {authority.path.name} has no {what}; give --config")


def secret_in(variable: str | None, authority: Authority) -> str:
    value = authority.variables.get(variable or "", "").strip()
    if variable and not (value and value.isascii() and value.isprintable()):
        raise NotRunError("connector_auth", f"{variable} is not set on the host, or holds what no header can carry")
    return value


def model_upstream(name: str, authority: Authority) -> Upstream:
    if (model := authority.config.models.get(name)) is None:
        raise not_configured(f"model `{name}`", authority)
    variable = model.secret or (None if model.url else "OPENAI_API_KEY")
    provider = PROVIDERS.get(variable or "")
    try:
        url = model.url or own_address(variable or "", authority) or PROVIDERS[variable or ""].url
    except UnsupportedError as error:
        raise NotRunError("not_configured", error.message) from None
    secret = secret_in(variable, authority)
    return Upstream(
        model.model or name, url.rstrip("/"), "openai", secret, prices=provider.prices if provider else None
    )
