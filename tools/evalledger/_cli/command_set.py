"""Turns functions into commands, and adds the options that no command has to declare: `--json` and `--config`."""

import os
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer import Option
from typer.core import TyperCommand

from evalledger._cli.outcome import Outcome

Function = TypeVar("Function", bound=Callable[..., Outcome | None])

_CONFIG_VARIABLE = "EVALLEDGER_CONFIG"


def _use_config(context: typer.Context, path: Path | None) -> None:
    """Sets EVALLEDGER_CONFIG while the command runs, so that a process that it starts reads the same file."""
    if path:
        before = os.environ.get(_CONFIG_VARIABLE, "")
        os.environ[_CONFIG_VARIABLE] = str(path)
        context.call_on_close(lambda: os.environ.update({_CONFIG_VARIABLE: before}))


Json = Annotated[bool, Option("--json", help="Print one JSON object instead of text.", expose_value=False)]
_Config = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Read this machine's settings from this file instead of config.yaml.",
        callback=_use_config,
        expose_value=False,
    ),
]


def new_typer(**settings: Any) -> typer.Typer:
    """Returns a Typer app with plain help, which is quicker to show than rich's."""
    return typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False, **settings)


@cache
def _shared_options() -> dict[str | None, Any]:
    """Returns the shared options by name. Typer makes options only from a function's signature."""

    def signature(config: _Config = None, as_json: Json = False) -> None: ...

    app = new_typer()
    app.command()(signature)
    return {option.name: option for option in typer.main.get_command(app).params}


class _Command(TyperCommand):
    shared_options: tuple[str, ...] = ("as_json",)

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params += [_shared_options()[name] for name in self.shared_options]


class _CommandWithConfig(_Command):
    shared_options = ("config", "as_json")


class CommandSet:
    """The commands of one module, or of one group such as `team`. With `with_config`, each takes `--config`."""

    def __init__(self, with_config: bool = False) -> None:
        self._typer = new_typer()
        self._with_config = with_config
        self.summaries: dict[str, str] = {}
        self.group_names: list[str] = []

    def command(self, name: str, *, with_config: bool = False, hidden: bool = False) -> Callable[[Function], Function]:
        """Returns a decorator that adds a function as the command `name`. Its docstring's first line is its summary."""
        command_class = _CommandWithConfig if with_config or self._with_config else _Command

        def add(function: Function) -> Function:
            self.summaries[name] = (function.__doc__ or "").partition("\n")[0]
            return self._typer.command(name, cls=command_class, hidden=hidden)(function)

        return add

    def group(self, name: str, summary: str, *, with_config: bool = False) -> "CommandSet":
        """Adds a group of commands under `name`, and returns it."""
        group = CommandSet(with_config)
        self._typer.add_typer(group._typer, name=name, help=summary)
        self.summaries[name] = summary
        self.group_names.append(name)
        return group

    @cached_property
    def commands(self) -> dict[str, Any]:
        """The commands and groups by name. Building them takes time, so it is left until one of them is run."""
        return dict(typer.main.get_group(self._typer).commands)
