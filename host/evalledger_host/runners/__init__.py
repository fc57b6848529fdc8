"""How each framework is installed and started."""

from evalledger_host.runners.base import Runner
from evalledger_host.runners.dataset import DatasetRunner
from evalledger_host.runners.deepeval import DeepEvalRunner
from evalledger_host.runners.inspect import InspectRunner
from evalledger_host.runners.promptfoo import PromptfooRunner
from evalledger_schemas.base import Framework

RUNNERS: dict[Framework, Runner] = {
    "inspect": InspectRunner(),
    "promptfoo": PromptfooRunner(),
    "deepeval": DeepEvalRunner(),
    "dataset": DatasetRunner(),
}
