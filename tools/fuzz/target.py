"""What a target is, and where its seeds are."""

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
    """`check` takes an input and a folder of its own, and says whether the parser accepted the input.

    It catches the parser's documented refusal and asserts the rest, so whatever it raises is a finding.
    """

    seeds: Callable[[], Sequence[bytes]]
    mutate: Mutate
    check: Callable[[bytes, Path], bool]


def contents(folder: Path, *patterns: str) -> list[bytes]:
    return [path.read_bytes() for pattern in patterns for path in sorted(folder.glob(pattern)) if path.is_file()]
