"""A host's `config.yaml`: what it lets each team's workflows have. It names secrets, and holds none."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StringConstraints

from evalledger_schemas.base import Document, Team
from evalledger_schemas.capabilities import Destination, Mount, SecretName, Variable, WebAddress
from evalledger_schemas.typed import Amount, AnyCase, Text, TypedName

Api = Literal["openai", "anthropic", "http"]


class Secret(Document):
    """A well-known provider's key needs none of these."""

    url: WebAddress | None = Field(default=None, description="The only address that it is sent to.")
    api: Annotated[Api, AnyCase] | None = None
    variable: Variable | None = Field(default=None, description="The host's variable that holds it; else its name.")
    header: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9-]{1,64}$")] | None = None
    url_variable: Variable | None = Field(default=None, description="The variable that gives a suite its base URL.")


class RemoteRunner(Document):
    url: WebAddress
    key: Text = Field(description="Its public key's PEM file.")


def _by_name(value: object) -> object:
    names = value if isinstance(value, list) and all(isinstance(name, str) for name in value) else None
    return value if names is None else {name: {} for name in names}


Secrets = dict[SecretName, Secret]


class TeamSettings(Document):
    secrets: Annotated[Secrets, BeforeValidator(_by_name, json_schema_input_type=Secrets | list[str])] = Field(
        default={}
    )
    network: list[Destination] = Field(default=[])
    mounts: list[Mount] = Field(default=[])
    max_usd: Amount | None = Field(default=None, description="The largest budget of one attempt.")
    runners: dict[TypedName, RemoteRunner] = Field(default={})
    hosts: list[Text] = Field(default=[], description="On a remote runner: the PEM files of the hosts that it serves.")


class Price(Document):
    """In US dollars for a million tokens. Cached input costs the same as other input, unless stated."""

    input: Amount
    output: Amount
    cache_read: Amount | None = None
    cache_write: Amount | None = None


class HostConfig(Document):
    teams: dict[Team, TeamSettings] = Field(default={})
    prices: dict[TypedName, Price] = Field(default={}, description="By model.")
    fees: dict[TypedName, Amount] = Field(default={}, description="In US dollars a call, by secret or destination.")
