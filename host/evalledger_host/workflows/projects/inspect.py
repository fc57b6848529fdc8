"""The conventions of an Inspect AI project."""

import ast
import re
from collections.abc import Mapping
from pathlib import Path

from evalledger_host.workflows.projects.base import DiscoveredSuite, ProjectConventions, ReadEnv, nearest_env_file
from evalledger_host.workflows.projects.python_code import imported_packages, python_suite


class InspectConventions(ProjectConventions):
    """A suite is a Python file with a `@task`. Inspect loads the nearest `.env` in or above its working folder."""

    entry_may_name_task = True
    suite_description = "Inspect @task"
    tested_version = "0.3.298"
    runner_template = """\
  args: [--model, none]  # for a hosted model, name it here and its key under `secrets`
  passAt: 1  # every scorer must give C, true, or a number from this up; `scorer:` names those that decide
  packages: {packages}  # what the suite imports besides Inspect, such as numpy==2.1.3"""

    def find_suite(self, path: Path, tree: ast.Module) -> DiscoveredSuite | None:
        functions = (node for node in tree.body if isinstance(node, ast.FunctionDef))
        decorators = (ast.unparse(decorator) for function in functions for decorator in function.decorator_list)
        if "inspect_ai" in imported_packages(tree) and any(re.match(r"(\w+\.)?task\b", one) for one in decorators):
            return python_suite("inspect", "inspect_ai", path)
        return None

    def default_env_files(self, folder: Path, variables: Mapping[str, str], read: ReadEnv) -> list[Path]:
        return nearest_env_file(folder)
