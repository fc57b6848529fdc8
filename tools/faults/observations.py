"""Records what the ledger told its users, outside the ledger, so that it can be checked afterwards."""

from collections import Counter
from dataclasses import dataclass, field

from evalledger import RunView
from evalledger_kernel.log.checkpoint import Checkpoint
from evalledger_schemas.events import Receipt


class ViolationError(Exception):
    """The ledger broke one of its guarantees."""


@dataclass(frozen=True)
class Suite:
    """A suite that was sent to be run, with the outputs and the verdict that a whole run of it has."""

    name: str
    outputs: list[str]
    should_pass: bool


@dataclass
class Observations:
    """What hosts and clients were told. Their threads only add to it, and it is checked while they are stopped."""

    receipts: list[tuple[bytes, Receipt]] = field(default_factory=list)
    # By run, each row's output: of the runs that hosts sealed, and of those that were sent to be graded.
    recorded: dict[str, list[str]] = field(default_factory=dict)
    graded: dict[str, list[str]] = field(default_factory=dict)
    # By run, the suites that were sent to be run, and the digest of each result file that the ledger took.
    suites: dict[str, Suite] = field(default_factory=dict)
    result_files: dict[str, str] = field(default_factory=dict)
    # The suite's name and the attempt's number, for each attempt in which a kill came before the subject had answered.
    killed_attempts: set[tuple[str, int]] = field(default_factory=set)
    # For each host, its latest run and how many of its rows were acknowledged.
    progress: dict[str, tuple[str, int]] = field(default_factory=dict)
    # For each reader, in the order in which it was given them.
    checkpoints: dict[str, list[Checkpoint]] = field(default_factory=dict)
    sealed_views: dict[str, RunView] = field(default_factory=dict)
    views: int = 0
    refusals: Counter[str] = field(default_factory=Counter)
