"""An evaluator as a file gives it."""

from collections.abc import Callable
from typing import NamedTuple

from evalledger_kernel.credentials import JsonPath
from evalledger_schemas.errors import FileProblem
from evalledger_schemas.evaluators import Evaluator


class WrittenEvaluator(NamedTuple):
    """An evaluator from a file. `problem_at` gives a message the line of a place in the evaluator's document."""

    evaluator: Evaluator
    problem_at: Callable[[JsonPath, str], FileProblem]
