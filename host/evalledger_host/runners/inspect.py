"""Runs an Inspect AI suite."""

from collections.abc import Callable, Iterator
from pathlib import Path

from evalledger_host.runners.base import Objection
from evalledger_host.runners.python_runtime import is_plain_requirement, python_runtime
from evalledger_host.sandbox.process import Command, Places, Runtime
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite, Runner

TESTED_VERSION = "0.3.298"

_LOGS = "logs"


class InspectRunner:
    def objections(self, settings: Runner) -> Iterator[Objection]:
        for number, requirement in enumerate(settings.packages):
            if not is_plain_requirement(requirement):
                message = f"`{requirement}` is not a package's name with an optional version, such as numpy==2.1.3"
                yield ("runner", "packages", number), message
        if set(settings.entry) & set("*?["):
            yield ("runner", "entry"), f"Inspect would read `{settings.entry}` as a pattern; rename the file"
        for number, argument in enumerate(settings.args):
            if argument.startswith("-") and " " in argument.partition("=")[0]:
                yield ("runner", "args", number), f"`{argument}` is one argument; put a comma between its words"
            if argument.partition("=")[0] == "--log-dir":
                yield ("runner", "args", number), "remove `--log-dir`: the log is collected from the sandbox"

    def install(self, settings: PinnedRunner, cache: Path, progress: Callable[[str], None]) -> Runtime:
        return python_runtime([f"inspect-ai=={settings.version}", *settings.packages], cache, progress)

    def command(self, suite: PinnedSuite, places: Places) -> Command:
        assert suite.runner.entry
        python = [f"{places.runtime}/bin/python", "-P", "-m", "inspect_ai._cli.main"]
        defaults = {
            "HOME": str(places.home),
            "TMPDIR": str(places.temporary),
            "PATH": f"{places.runtime}/bin:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
        }
        ours = {
            "INSPECT_LOG_DIR": f"{places.out}/{_LOGS}",
            "INSPECT_DISPLAY": "plain",
            "INSPECT_EVAL_CTL_SERVER": "false",
        }
        arguments = [*python, "eval", suite.runner.entry, *suite.runner.args]
        return Command(arguments, defaults | suite.environment.env | ours)

    def is_result(self, name: str) -> bool:
        return name.startswith(f"{_LOGS}/") and name.endswith((".eval", ".json"))
