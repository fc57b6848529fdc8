"""The registry of runners. A runner installs one framework, starts a suite with it, and finds the result files.

To add one, first add its result format (see `evalledger_host.results`). Then:

1. Implement the four methods of the class in `base.py`, and list it here. `inspect.py` is a short example.
2. State the conventions of its projects in `workflows/projects.py`: above all, which `.env` files it loads.
3. Give it a suite in `tests/host/runners/test_conformance.py`.
"""

from evalledger_host.runners.base import FrameworkRunner
from evalledger_host.runners.command import CommandRunner
from evalledger_host.runners.dataset import DatasetRunner
from evalledger_host.runners.deepeval import DeepEvalRunner
from evalledger_host.runners.inspect import InspectRunner
from evalledger_host.runners.promptfoo import PromptfooRunner
from evalledger_host.runners.pytest import PytestRunner
from evalledger_schemas.base import Framework

RUNNERS: dict[Framework, FrameworkRunner] = {
    "inspect": InspectRunner(),
    "promptfoo": PromptfooRunner(),
    "deepeval": DeepEvalRunner(),
    "pytest": PytestRunner(),
    "command": CommandRunner(),
    "dataset": DatasetRunner(),
}
