"""The conventions of each framework's projects: how `init` finds a suite, what an entry may be, which `.env` it loads.

They are apart from the runners so that packing a suite imports nothing that installs or starts one.
"""

from evalledger_host.workflows.projects.base import DatasetConventions, ProjectConventions
from evalledger_host.workflows.projects.deepeval import DeepEvalConventions
from evalledger_host.workflows.projects.inspect import InspectConventions
from evalledger_host.workflows.projects.promptfoo import PromptfooConventions

# `init` takes a file for the first of these that finds a suite in it.
CONVENTIONS: dict[str, ProjectConventions] = {
    "promptfoo": PromptfooConventions(),
    "inspect": InspectConventions(),
    "deepeval": DeepEvalConventions(),
    "dataset": DatasetConventions(),
}


def conventions_of(framework: str) -> ProjectConventions:
    """Returns a framework's conventions, or the defaults for any other name."""
    return CONVENTIONS.get(framework) or ProjectConventions()
