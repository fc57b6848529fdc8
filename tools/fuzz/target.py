"""Defines a fuzz target, and the folders that seed inputs come from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

REPOSITORY = Path(__file__).parents[2]
FIXTURES = REPOSITORY / "tests" / "fixtures"
SHARED_RESULTS = REPOSITORY.parent / "shared" / "results"

Mutate = Callable[[bytes, Random], bytes]


@dataclass(frozen=True)
class Target:
    """A parser to fuzz, with its seed inputs and the way to mutate them.

    `check` takes an input and a scratch folder, and returns whether the parser accepted the input. It catches the
    parser's documented refusal and asserts the rest, so whatever it raises is a finding.
    """

    seeds: Callable[[], Sequence[bytes]]
    mutate: Mutate
    check: Callable[[bytes, Path], bool]


def contents(folder: Path, *patterns: str) -> list[bytes]:
    """Returns the bytes of each file in the folder that matches a pattern."""
    return [path.read_bytes() for pattern in patterns for path in sorted(folder.glob(pattern)) if path.is_file()]
