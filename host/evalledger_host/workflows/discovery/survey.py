"""Reads one suite as its framework would load it, and notes what it reaches and needs."""

import ast
import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from evalledger_host.workflows.discovery import inspect_tasks, model_clients
from evalledger_host.workflows.discovery.candidates import RESULTS_VARIABLE, Candidate, own_files
from evalledger_host.workflows.discovery.choices import Choices
from evalledger_host.workflows.discovery.needs import Needs, add_needs_of_code
from evalledger_host.workflows.discovery.project import Project, exists, has_test_name, normal, text_of
from evalledger_host.workflows.discovery.promptfoo_config import PromptfooConfig
from evalledger_host.workflows.discovery.python_code import has_tests, syntax_tree
from evalledger_host.workflows.discovery.reach import Reach, Side
from evalledger_schemas.errors import BadInputError

_PYTEST_SETTINGS = {"pytest.ini": "", "pyproject.toml": "[tool.pytest", "tox.ini": "[pytest]", "setup.cfg": ":pytest]"}
_INTERPRETERS = {
    ".py": ["python"], ".sh": ["bash"], ".js": ["node"], ".mjs": ["node"], ".cjs": ["node"], ".rb": ["ruby"],
}  # fmt: skip
_PROGRAM_SUFFIXES = tuple(_INTERPRETERS)


@dataclass
class Survey:
    """What was learnt of a suite.

    `command` starts the suite or, for a dataset, its subject; a word that names a file of the project is a path.
    `test_code` has the tests and pytest's settings, and is empty unless pytest runs the suite.
    """

    suite: Candidate
    project: Project
    reach: Reach
    needs: Needs = field(default_factory=Needs)
    arguments: list[str] = field(default_factory=list)
    command: list[str | Path] = field(default_factory=list)
    subject_model: str | None = None
    test_code: str = ""

    def refuse(self, reason: str) -> BadInputError:
        name = self.suite.entry.name
        return BadInputError("invalid_workflow", f"{name} cannot run: {reason}. Nothing was written")


def _survey_promptfoo(survey: Survey, choices: Choices, available: Collection[str]) -> None:
    config = PromptfooConfig(survey.suite.entry, survey.reach, survey.needs)
    config.read(available)
    if config.problems:
        raise survey.refuse(config.problems[0])
    if choices.model and config.has_providers:
        raise BadInputError("usage", f"leave out --model: {survey.suite.entry.name} names its own providers")
    # A config with nothing in it yet has no need of a model either.
    if not config.has_providers and (choices.model or "prompts" in text_of(survey.suite.entry)):
        question = f"{survey.suite.entry.name} names no provider. Which should it use, such as openai:gpt-4o-mini?"
        model = choices.model or choices.answer(question, "Give it with --model.")
        survey.arguments += ["--providers", model]
        config.add_provider(model, {})


def _survey_inspect(survey: Survey, choices: Choices, variables: Mapping[str, str]) -> None:
    survey.reach.follow(survey.suite.entry, "tests")
    if not inspect_tasks.has_task(syntax_tree(survey.suite.entry)):
        raise survey.refuse("it is not valid Python with an Inspect `@task`; give --entry the file that has one")
    if inspect_tasks.needs_docker(survey.reach):
        raise survey.refuse(
            "it starts Docker, which the sandbox lacks; run it yourself, and `evalledger import` its log"
        )
    # Inspect loads a task in the task's own folder, wherever it is started.
    survey.reach.working_folders.pop(survey.suite.entry.parent, None)
    model = choices.model
    if not model and inspect_tasks.needs_model(survey.reach):
        question = f"{survey.suite.entry.name} needs a model. Which should it use, such as openai/gpt-4o-mini?"
        model = variables.get("INSPECT_EVAL_MODEL") or choices.answer(question, "Give it with --model.")
    if model and model != "none" and "/" not in model:
        raise BadInputError("usage", f"Inspect needs the provider too; give --model as in openai/{model}")
    named = list(inspect_tasks.named_models(survey.reach))
    survey.arguments += ["--model", model or "none"]
    for name in [*named, *(model or "").split(",")]:
        if provider := model_clients.provider_of(name):
            survey.needs.add_provider("google_genai" if provider == "google" else provider, is_required=True)
            survey.needs.packages.add(model_clients.inspect_package(provider))
        elif service := re.match(r"openai-api/([\w-]+)/", name):
            prefix = service[1].upper().replace("-", "_")
            survey.needs.required.add(f"{prefix}_API_KEY")
            survey.needs.packages.add("openai")


def _add_pytest_settings(survey: Survey, start: Path) -> str:
    """Follows the settings that pytest would find, and returns their text."""
    for folder in survey.project.folders_from(start):
        for name, heading in _PYTEST_SETTINGS.items():
            if exists(folder / name) and heading in (text := text_of(folder / name)):
                survey.reach.follow(folder / name, "tests")
                listed = re.search(r"(?m)^pythonpath\s*=\s*(\[[^\]]*\]|.*)", text)
                for path in re.findall(r"[\w./-]+", listed[1] if listed else ""):
                    survey.reach.add_to_path(normal(folder / path))
                return text.partition(heading)[2] if heading else text
    return ""


def _survey_tests(survey: Survey) -> None:
    entry = survey.suite.entry
    start = entry if entry.is_dir() else entry.parent
    inside = own_files(entry) if entry.is_dir() else []
    tests = list(filter(has_test_name, inside)) if entry.is_dir() else [entry]
    if not any(has_tests(syntax_tree(file)) for file in tests):
        if survey.suite.framework == "pytest" or entry.is_dir():
            raise survey.refuse("pytest would find no test in it; give --entry the file or folder of the tests")
        survey.reach.follow(entry, "tests")
        return
    if survey.suite.framework == "deepeval" and entry.is_file() and not entry.name.startswith("test_"):
        raise survey.refuse("DeepEval takes only a file whose name starts with `test_`; give --framework pytest")
    settings = _add_pytest_settings(survey, start)
    above = [folder / "conftest.py" for folder in reversed(survey.project.folders_from(start))]
    for file in [*above, *(file for file in inside if file.name == "conftest.py"), *tests]:
        if exists(file):
            survey.reach.follow(file, "tests", as_script=False)
    code = (ast.unparse(file.used) for file in survey.reach.python.values() if file.side == "tests")
    survey.test_code = "\n".join([settings, *code])
    # A project may keep its evals out of an ordinary `pytest` by a marker. The entry's unmarked tests must run too.
    options = re.search(r"(?m)^addopts\s*=.*(\n[ \t]+.*)*", settings)
    for marker in re.findall(r"-m\W+not (\w+)", options[0] if options else ""):
        if all(f"mark.{marker}" in text_of(file) for file in tests):
            survey.arguments += ["-m", f"{marker} or not {marker}"]
            break


def _follow_command(survey: Survey, text: str, side: Side) -> None:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise BadInputError("usage", f"the command cannot be read ({error}); quote it as for a shell") from None
    for word in words:
        path = normal(survey.project.folder / word)
        is_file = survey.project.may_reach(path) and path.is_file()
        if is_file:
            survey.reach.follow(path, side)
        elif word.endswith(_PROGRAM_SUFFIXES) and " " not in word:
            raise BadInputError("usage", f"there is no {word} in {survey.project.folder}; mend the command")
        survey.command.append(path if is_file else word)
    if "-m" in words[1:-1] and words[0].startswith("python"):
        module = survey.project.folder.joinpath(*words[words.index("-m") + 1].split("."))
        survey.reach.follow(module / "__main__.py" if module.is_dir() else module.with_suffix(".py"), side)
    if "-m" in words or (words[0] in ("sh", "bash") and "-c" in words):
        survey.reach.working_folders[survey.project.folder] = text


def _survey_command(survey: Survey, choices: Choices) -> None:
    entry = survey.suite.entry
    if entry.is_file():
        survey.reach.follow(entry, "tests")
    if choices.command or entry.suffix not in _INTERPRETERS:
        question = f"Which command runs {entry.name}?"
        _follow_command(survey, choices.command or choices.answer(question, "Give it with --command."), "tests")
        return
    survey.command += [*_INTERPRETERS[entry.suffix], entry]
    if not any(RESULTS_VARIABLE in text_of(path) for path in survey.reach.sides):
        raise survey.refuse(
            f"it writes no results to the path in ${RESULTS_VARIABLE}; make it do so, or pass that path to it "
            f"with an option such as --command '{_INTERPRETERS[entry.suffix][0]} {entry.name} ${RESULTS_VARIABLE}'"
        )


def _survey_dataset(survey: Survey, choices: Choices) -> None:
    survey.reach.follow(survey.suite.entry, "tests")
    if choices.model and choices.command:
        raise BadInputError("usage", "give a dataset's subject as --command or as --model, and not both")
    if choices.model:
        provider = model_clients.provider_of(choices.model) or "openai"
        if provider in ("anthropic", "ollama"):
            raise BadInputError(
                "usage", f"a dataset cannot ask {provider} directly; give --command a program that does"
            )
        survey.needs.add_provider(provider, is_required=True)
        survey.subject_model = re.sub(rf"^{provider}[/:]", "", choices.model)
        return
    question = f"Which command answers the questions in {survey.suite.entry.name}, such as `python agent.py`?"
    remedy = "Give it with --command, or name a model with --model."
    _follow_command(survey, choices.command or choices.answer(question, remedy), "subject")


def survey_suite(suite: Candidate, project: Project, choices: Choices, variables: Mapping[str, str]) -> Survey:
    """Reads a suite, and asks for what it does not say. `variables` has what this machine and its `.env` set."""
    if not project.may_reach(suite.entry):
        raise BadInputError("usage", f"{suite.entry} is outside the project; run `evalledger init` in its own folder")
    if choices.model and suite.framework not in ("inspect", "promptfoo", "dataset"):
        raise BadInputError("usage", f"leave out --model: a {suite.framework} suite chooses its models in its own code")
    if choices.command and suite.framework not in ("command", "dataset"):
        raise BadInputError(
            "usage", f"this is a {suite.framework} suite; leave out --command, or add --framework command"
        )
    survey = Survey(suite, project, Reach(project, suite.entry if suite.entry.is_dir() else suite.entry.parent))
    match suite.framework:
        case "promptfoo":
            _survey_promptfoo(survey, choices, variables)
        case "inspect":
            _survey_inspect(survey, choices, variables)
        case "command":
            _survey_command(survey, choices)
        case "dataset":
            _survey_dataset(survey, choices)
        case _:
            _survey_tests(survey)
    survey.reach.follow_programs()
    add_needs_of_code(survey.needs, survey.reach)
    return survey
