"""Gives inputs to one target, and keeps the smallest input of each different failure."""

import signal
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from fuzz.target import REPOSITORY, Target

# Of the processor, so that a busy machine is not taken for a hang.
HANG_SECONDS = 10.0

_MOST_KEPT = 500


class Hang(BaseException):
    """Not an `Exception`, which the code under test might catch."""


def _hang(*_: object) -> None:
    raise Hang


@dataclass(frozen=True)
class Finding:
    data: bytes
    trace: str


def _name_of(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if frame.filename.startswith(str(REPOSITORY)) and ".venv" not in frame.filename]
    return f"{type(error).__name__}-{Path(ours[-1].filename).stem}-{ours[-1].lineno}"


@dataclass
class Trial:
    target: Target
    folder: Path
    inputs: int = 0
    accepted: int = 0
    findings: dict[str, Finding] = field(default_factory=dict)

    def give(self, data: bytes) -> bool:
        self.inputs += 1
        previous = signal.signal(signal.SIGPROF, _hang)
        signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
        try:
            is_accepted = self.target.check(data, self.folder)
        except (Exception, Hang) as error:
            if (name := _name_of(error)) not in self.findings or len(data) < len(self.findings[name].data):
                self.findings[name] = Finding(data, "".join(traceback.format_exception(error, limit=-12)))
            return False
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, previous)
        self.accepted += is_accepted
        return is_accepted

    def unguided(self, seed: int) -> Iterator[bytes]:
        """Gives one mutated input for each that is taken from it. One that was accepted is mutated further."""
        random, corpus = Random(seed), list(self.target.seeds())
        while True:
            data = random.choice(corpus)
            for _ in range(random.choice((1, 1, 2, 3))):
                data = self.target.mutate(data, random)
            if self.give(data) and len(corpus) < _MOST_KEPT:
                corpus.append(data)
            yield data
