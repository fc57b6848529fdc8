"""Reads the credential of a connector or a judge's model, which comes only from the host's own settings."""

from evalledger_host.connectors.exchange import NotRunError
from evalledger_host.grants.config import HostEnvironment


def not_configured(what: str, host_env: HostEnvironment) -> NotRunError:
    """Returns the error for a connector or a model that the host's configuration does not list."""
    return NotRunError("not_configured", f"this host's {host_env.path.name} has no {what}; give --config")


def read_secret(variable: str | None, host_env: HostEnvironment) -> str:
    """Returns the value of the host's variable, or an empty string if no variable is named."""
    value = host_env.variables.get(variable or "", "").strip()
    if variable and not (value and value.isascii() and value.isprintable()):
        raise NotRunError("connector_auth", f"{variable} is not set on the host, or holds what no header can carry")
    return value
