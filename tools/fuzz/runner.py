"""Runs inputs through one target, and keeps the smallest input for each distinct failure."""

import signal
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from fuzz.target import REPOSITORY, Target

# Measured in processor time, so that a busy machine is not taken for a hang.
HANG_SECONDS = 10.0

_MOST_KEPT = 500


class Hang(BaseException):
    """Raised when an input takes too long. It is not an `Exception`, which the code under test might catch."""


def _hang(*_: object) -> None:
    raise Hang


@dataclass(frozen=True)
class Finding:
    """An input that made a target fail, with the traceback."""

    data: bytes
    trace: str


def _failure_name(error: BaseException) -> str:
    """Names a failure by its type and the last line of this repository's code in its traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if frame.filename.startswith(str(REPOSITORY)) and ".venv" not in frame.filename]
    return f"{type(error).__name__}-{Path(ours[-1].filename).stem}-{ours[-1].lineno}"


@dataclass
class TargetRunner:
    """Runs inputs through a target, and collects counts and findings."""

    target: Target
    folder: Path
    inputs: int = 0
    accepted: int = 0
    findings: dict[str, Finding] = field(default_factory=dict)

    def run_input(self, data: bytes) -> bool:
        """Runs one input, and returns whether the parser accepted it. A crash or a hang becomes a finding."""
        self.inputs += 1
        previous = signal.signal(signal.SIGPROF, _hang)
        signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
        try:
            is_accepted = self.target.check(data, self.folder)
        except (Exception, Hang) as error:
            name = _failure_name(error)
            if name not in self.findings or len(data) < len(self.findings[name].data):
                self.findings[name] = Finding(data, "".join(traceback.format_exception(error, limit=-12)))
            return False
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, previous)
        if is_accepted:
            self.accepted += 1
        return is_accepted

    def run_unguided(self, seed: int) -> Iterator[bytes]:
        """Runs and yields mutated inputs without end. Accepted inputs join the corpus, to be mutated further."""
        random = Random(seed)
        corpus = list(self.target.seeds())
        while True:
            data = random.choice(corpus)
            for _ in range(random.choice((1, 1, 2, 3))):
                data = self.target.mutate(data, random)
            if self.run_input(data) and len(corpus) < _MOST_KEPT:
                corpus.append(data)
            yield data
