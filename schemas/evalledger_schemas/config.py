"""A host's `config.yaml`: what it lets each team's workflows have. It names secrets, and holds none."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from evalledger_schemas.base import Digest, Document, Team, ToolId
from evalledger_schemas.capabilities import Destination, Mount, SecretName, Variable, WebAddress
from evalledger_schemas.evaluators import ConnectorName, ModelName, ToolName
from evalledger_schemas.passes import Capture, Classification
from evalledger_schemas.typed import Amount, AnyCase, Money, Positive, Text, TypedName

ProviderApi = Literal["openai", "anthropic", "azure", "gemini", "http"]
Header = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9-]{1,64}$")]


class SecretSettings(Document):
    """Says where a secret comes from, and where it may be sent. A well-known provider's key needs no settings."""

    url: WebAddress | None = Field(default=None, description="The only address that it is sent to.")
    api: Annotated[ProviderApi, AnyCase] | None = None
    variable: Variable | None = Field(default=None, description="The host's variable that holds it; else its name.")
    header: Header | None = None
    url_variable: Variable | None = Field(default=None, description="The variable that gives a suite its base URL.")


class RemoteRunnerSettings(Document):
    """The address and key of a remote runner."""

    url: WebAddress
    key: Text = Field(description="Its public key's PEM file.")


def _by_name(value: object) -> object:
    names = value if isinstance(value, list) and all(isinstance(name, str) for name in value) else None
    return value if names is None else {name: {} for name in names}


Secrets = dict[SecretName, SecretSettings]


class TeamSettings(Document):
    """What this host grants to one team's workflows."""

    secrets: Annotated[Secrets, BeforeValidator(_by_name, json_schema_input_type=Secrets | list[str])] = Field(
        default={}
    )
    network: list[Destination] = Field(default=[])
    mounts: list[Mount] = Field(default=[])
    max_usd: Amount | None = Field(default=None, description="The largest budget of one attempt.")
    runners: dict[TypedName, RemoteRunnerSettings] = Field(default={})
    hosts: list[Text] = Field(default=[], description="On a remote runner: the PEM files of the hosts that it serves.")
    allowed_tools: list[ToolId] | None = Field(default=None, description="The team's first allowance.")
    capture: Annotated[Capture, AnyCase] | None = Field(default=None, description="The team's first override.")


class Price(Document):
    """A model's price, in US dollars for a million tokens. Cached input costs the same as any other, unless stated."""

    input: Amount
    output: Amount
    cache_read: Amount | None = None
    cache_write: Amount | None = None


class ToolSettings(Document):
    """One registered tool of a connector, pinned by the hash of its schema."""

    schema_hash: Digest
    classification: Annotated[Classification, AnyCase] | None = None
    fee_usd: Money | None = None


class ConnectorSettings(Document):
    """An MCP server: a `command`, started in this file's folder, or a `url`."""

    command: list[Text] = Field(default=[])
    env: dict[Variable, Text] = Field(default={})
    url: WebAddress | None = None
    secret: Variable | None = Field(default=None, description="The host's variable that holds its credential.")
    header: Header = "Authorization"
    tools: dict[ToolName, ToolSettings] = Field(default={})

    @model_validator(mode="after")
    def _is_in_one_place(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        return self


class ModelSettings(Document):
    """An endpoint for judges. With no `url`, it is the provider of `secret`, or else OpenAI."""

    url: WebAddress | None = None
    secret: Variable | None = Field(default=None, description="The host's variable that holds its key.")
    model: TypedName | None = Field(default=None, description="The endpoint's name for it, or its Azure deployment.")
    api: Annotated[Literal["openai", "anthropic", "azure"], AnyCase] | None = Field(
        default=None, description="The form of its requests, if `secret` and `url` do not show it."
    )
    api_version: TypedName | None = Field(default=None, description="Azure OpenAI's `api-version`.")
    header: Header | None = Field(default=None, description="The header for its key, if not the usual one.")


class HostConfig(Document):
    """A host's `config.yaml`."""

    connectors: dict[ConnectorName, ConnectorSettings] = Field(default={}, max_length=100)
    models: dict[ModelName, ModelSettings] = Field(default={}, max_length=20)
    capture: Annotated[Capture, AnyCase] = "metadata"
    concurrency: Annotated[Positive, Field(le=64)] = Field(default=8, description="Calls at once, in one pass.")
    teams: dict[Team, TeamSettings] = Field(default={})
    prices: dict[TypedName, Price] = Field(default={}, description="By model.")
    fees: dict[TypedName, Amount] = Field(default={}, description="In US dollars a call, by secret or destination.")

    @property
    def tools(self) -> dict[str, ToolSettings]:
        """Returns the tools of all the connectors, by id."""
        return {f"tool:{at}/{name}": tool for at, one in self.connectors.items() for name, tool in one.tools.items()}
