"""The conventions of a DeepEval project."""

import ast
import os
import re
from collections.abc import Mapping
from pathlib import Path

from evalledger_host.workflows.projects.base import DiscoveredSuite, ProjectConventions, ReadEnv
from evalledger_host.workflows.projects.python_code import imported_names, imported_packages, python_suite

# DeepEval's other metrics ask a model, which is OpenAI's unless the suite says otherwise.
_NEEDS_NO_JUDGE = re.compile(r"Base\w*|ExactMatch\w*|PatternMatch\w*|ToolCorrectness\w*")


class DeepEvalConventions(ProjectConventions):
    """A suite is a folder or a file of tests, or a script.

    DeepEval loads `.env`, `.env.{APP_ENV}` and `.env.local`, from `ENV_DIR_PATH` or its working folder.
    """

    entry_may_be_folder = True
    suite_description = "DeepEval test"
    tested_version = "4.3.1"
    runner_template = "  packages: {packages}  # what the suite imports besides DeepEval, such as numpy==2.1.3"
    ignored_patterns = (".deepeval/",)

    def find_suite(self, path: Path, tree: ast.Module) -> DiscoveredSuite | None:
        calls = {ast.unparse(node.func).rpartition(".")[2] for node in ast.walk(tree) if isinstance(node, ast.Call)}
        if "deepeval" not in imported_packages(tree) or not calls & {"assert_test", "evaluate", "evals_iterator"}:
            return None
        metrics = [name.rpartition(".")[2] for name in imported_names(tree) if name.startswith("deepeval.metrics.")]
        judge_secrets = [] if all(map(_NEEDS_NO_JUDGE.fullmatch, metrics)) else ["OPENAI_API_KEY"]
        return python_suite("deepeval", "deepeval", path, judge_secrets)

    def join_suites(self, suites: list[DiscoveredSuite]) -> list[DiscoveredSuite]:
        """Joins several test files into one suite, whose entry is the folder that holds them all."""
        tests = [suite for suite in suites if suite.framework == "deepeval" and suite.entry.name.startswith("test_")]
        if suites[0] not in tests or len(tests) == 1:
            return suites
        joined = DiscoveredSuite(
            "deepeval",
            Path(os.path.commonpath([test.entry.parent for test in tests])),
            sorted({path for test in tests for path in test.subject_files}),
            sorted({name for test in tests for name in test.secrets}),
            sorted({name for test in tests for name in test.packages}),
        )
        return [joined, *(suite for suite in suites if suite not in tests)]

    def default_env_files(self, folder: Path, variables: Mapping[str, str], read: ReadEnv) -> list[Path]:
        folder = Path(os.path.normpath(folder / os.path.expandvars(variables.get("ENV_DIR_PATH", ""))))
        base, local = folder / ".env", folder / ".env.local"
        stages = [read([base, local]).get("APP_ENV", ""), variables.get("APP_ENV", "")]
        return [base, *(folder / f".env.{stage.strip()}" for stage in stages if stage.strip()), local]
