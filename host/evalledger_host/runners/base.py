"""What a runner is."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from evalledger_host.sandbox.process import Command, Places, Runtime
from evalledger_schemas import workflow

Objection = tuple[tuple[str | int, ...], str]


class Runner(Protocol):
    def objections(self, settings: workflow.Runner) -> Iterator[Objection]:
        """Settings that this runner cannot use, each with its place in the workflow file."""

    def install(self, settings: workflow.PinnedRunner, cache: Path, progress: Callable[[str], None]) -> Runtime: ...

    def command(self, suite: workflow.PinnedSuite, places: Places) -> Command: ...

    def is_result(self, name: str) -> bool:
        """Whether this file of the output folder is one of the run's results."""
