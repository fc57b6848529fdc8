"""Reads and checks a host's `config.yaml`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalledger_host.keyfiles import read_public_key
from evalledger_host.providers import PROVIDERS
from evalledger_host.yaml_file import EMPTY_FILE_MESSAGE, YamlFile
from evalledger_schemas.config import HostConfig, TeamSettings
from evalledger_schemas.errors import ProblemsError

# With the longest names, the event that records them is then just within its size.
MAX_TOOLS = 150


@dataclass(frozen=True)
class HostEnvironment:
    """A host's configuration and environment variables, which together decide what a workflow is granted.

    `personal` is true when a person runs a suite on their own machine. `private_folders` lists the folders that no
    suite may see.
    """

    path: Path
    config: HostConfig
    variables: Mapping[str, str] = field(repr=False)
    personal: bool
    private_folders: Sequence[Path]

    def team(self, name: str) -> TeamSettings:
        return self.config.teams.get(name) or TeamSettings()

    def public_key(self, file: str) -> str:
        """Reads a public key from a file, whose path is relative to the configuration's folder."""
        return read_public_key(self.path.parent / Path(file).expanduser())


def _check_secrets(source: YamlFile, config: HostConfig) -> None:
    for team, settings in config.teams.items():
        for name, secret in settings.secrets.items():
            place = ("teams", team, "secrets", name)
            if (secret.variable or name).upper().startswith("EVALLEDGER_"):
                source.report(place, "evalledger's own credentials are never given to a suite")
            elif not secret.url and name not in PROVIDERS:
                source.report(place, f"`{name}` needs a `url`: the one address that it may be sent to")


def _check_grading(source: YamlFile, config: HostConfig) -> None:
    for kind, entries in (("connectors", config.connectors), ("models", config.models)):
        for name, entry in entries.items():
            if (entry.secret or "").upper().startswith("EVALLEDGER_"):
                source.report((kind, name, "secret"), "evalledger's own credentials are never sent on")
    for name, model in config.models.items():
        if not model.url and model.secret and model.secret not in PROVIDERS:
            source.report(("models", name), f"`{name}` needs the `url` of its endpoint")
    tools = config.tools
    if len(tools) > MAX_TOOLS:
        source.report(("connectors",), f"at most {MAX_TOOLS} tools can be registered")
    for team, settings in config.teams.items():
        for number, tool in enumerate(settings.allowed_tools or ()):
            if tool not in tools:
                source.report(("teams", team, "allowedTools", number), f"`{tool}` is not among the connectors' tools")


def read_config(path: Path) -> HostConfig:
    """Returns the configuration in a file, or raises `ProblemsError` with everything that is wrong in it."""
    source = YamlFile(path)
    if [problem.message for problem in source.problems] == [EMPTY_FILE_MESSAGE]:
        return HostConfig()
    if config := source.parse(HostConfig):
        _check_secrets(source, config)
        _check_grading(source, config)
    if config is None or source.problems:
        raise ProblemsError("invalid_config", source.problems)
    return config
