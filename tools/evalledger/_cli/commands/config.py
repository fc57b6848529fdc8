"""The `config` commands, which check config.yaml and show the team's grading settings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from evalledger._backend.connection import current_home, open_configured
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import counted
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import tell
from evalledger_schemas.errors import BadInputError

if TYPE_CHECKING:
    from evalledger_host.grants.config import HostEnvironment
    from evalledger_schemas.grading import GradingSettings

app = CommandSet()
group = app.group("config", "Check config.yaml, and show the team's grading settings.", with_config=True)


def load_config() -> HostEnvironment:
    """Returns this machine's config.yaml, which must exist."""
    environment = current_home().host_environment(personal=True)
    if not environment.path.exists():
        raise BadInputError("config_not_found", f"there is no {environment.path}; write one, or give --config FILE")
    return environment


def settings_outcome(settings: GradingSettings) -> Outcome:
    """Formats the team's grading settings."""
    lists = {
        "registered tools": list(settings.tools),
        "registered models": settings.models,
        "allowed for the team": settings.allowance or [],
        "execution identity": settings.identity,
        "denied": settings.denied,
    }
    values = {name: ", ".join(items) or "none" for name, items in lists.items()}
    overrides = "".join(f"; the {scope} override is {level}" for scope, level in settings.capture.items() if level)
    values["capture"] = f"{settings.execution_capture} (the default is {settings.default_capture or 'off'}{overrides})"
    return Outcome(settings.model_dump(), [f"  {name:<22}{value}" for name, value in values.items()])


@group.command("check")
def check_config() -> Outcome:
    """Check config.yaml, without calling any tool or model."""
    environment = load_config()
    config = environment.config
    for name, tool in config.tools.items():
        if tool.classification not in ("data", "decision"):
            tell(f"warning: {name} is not classified as `data` or `decision`, so no validator can use it")
        elif tool.fee_usd is None:
            tell(f'warning: {name} has no `feeUsd`, so its cost is unknown; a free tool has `feeUsd: "0"`')
    data = {"file": str(environment.path), "tools": list(config.tools), "models": list(config.models)}
    contents = f"{counted(len(config.tools), 'tool')} and {counted(len(config.models), 'model')}"
    return Outcome(data, [f"{environment.path} is valid. It has {contents}."])


@group.command("show")
def show_config() -> Outcome:
    """Show the team's tools, models and capture level."""
    with open_configured() as backend:
        return settings_outcome(backend.api.grading.settings())


@group.command("capture")
def set_capture(
    level: Annotated[
        Literal["off", "metadata", "full", "default"],
        Argument(case_sensitive=False, help="`default` goes back to the level in config.yaml."),
    ],
    identity: Annotated[
        bool, Option("--identity", help="Set it only for the execution identity, which makes grading's calls.")
    ] = False,
) -> Outcome:
    """Set how much of each tool call is stored, from now on."""
    from evalledger_schemas.grading import CaptureChange

    change = CaptureChange(scope="execution" if identity else "team", capture=None if level == "default" else level)
    with open_configured() as backend:
        return settings_outcome(backend.api.grading.set_capture(change))
