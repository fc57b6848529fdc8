"""What the user tells `init`, and how it asks for the rest."""

import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from evalledger_host.workflows.discovery.candidates import Candidate, find_candidates, framework_of_entry
from evalledger_host.workflows.discovery.project import exists, normal
from evalledger_host.workflows.projects import CONVENTIONS
from evalledger_schemas.base import Framework
from evalledger_schemas.errors import BadInputError

_MOST_LISTED = 30


@dataclass(frozen=True)
class Choices:
    """The options of `init`. `ask` puts a question to the user and returns the answer, if anyone is there to ask."""

    framework: str | None = None
    entry: str | None = None
    model: str | None = None
    command: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    include: tuple[Path, ...] = ()
    ask: Callable[[str], str] | None = None

    def answer(self, question: str, remedy: str) -> str:
        """Asks a question. If nobody answers, it raises an error that names the option to give."""
        if self.ask and (answer := self.ask(question).strip()):
            return answer
        raise BadInputError("choice_needed", f"{question} {remedy}")


def command_for(folder: Path, candidate: Candidate) -> str:
    """Returns the command that sets up one candidate. `folder` is as the user typed it."""
    entry = os.path.relpath(candidate.entry, folder.resolve())
    return shlex.join(["evalledger", "init", str(folder), "--framework", candidate.framework, "--entry", entry])


def listed(folder: Path, candidates: list[Candidate]) -> list[str]:
    """Returns the command for each candidate, as far as a screen holds them."""
    lines = [command_for(folder, one) for one in candidates[:_MOST_LISTED]]
    return [*lines, f"and {len(candidates) - _MOST_LISTED:,} more"] if len(candidates) > _MOST_LISTED else lines


def _framework_named(text: str) -> Framework:
    name = text.strip().lower().removesuffix("-ai").removesuffix("_ai")
    if name not in CONVENTIONS:
        raise BadInputError("usage", f"`{text}` is not a framework that can be run; give {', '.join(CONVENTIONS)}")
    return cast(Framework, name)


def _named_suite(folder: Path, text: str, framework: Framework | None, choices: Choices) -> Candidate:
    """Returns the suite at a path, which starts at the suite's folder or else at the current one."""
    spellings = [(text, ""), text.rpartition("@")[::2]] if "@" in text else [(text, "")]
    places = [(normal(base / name), task) for name, task in spellings for base in (folder.resolve(), Path.cwd())]
    path, task = next(((path, task) for path, task in places if exists(path)), (None, ""))
    if path is None:
        raise BadInputError("suite_not_found", f"there is no {text} in {folder}; give --entry a path from that folder")
    framework = framework or framework_of_entry(path) or ("command" if choices.command else None)
    if framework is None:
        question = f"Which framework runs {text}: {', '.join(CONVENTIONS)}?"
        framework = _framework_named(choices.answer(question, "Give it with --framework."))
    if path.is_dir() and not CONVENTIONS[framework].entry_may_be_folder:
        raise BadInputError("usage", f"{text} is a folder; for {framework}, give --entry a file")
    if task and not CONVENTIONS[framework].entry_may_name_task:
        raise BadInputError("usage", f"only Inspect takes a task after `@`; give --entry {text.rpartition('@')[0]}")
    return Candidate(framework, path, task=task)


def _asked_among(folder: Path, candidates: list[Candidate], choices: Choices) -> Candidate:
    lines = listed(folder, candidates)
    if choices.ask:
        numbered = (f"{number}. {line}" for number, line in enumerate(lines, 1))
        answer = choices.ask("\n".join(["There are several suites. Type the number of one:", *numbered])).strip()
        if answer.isdecimal() and 1 <= int(answer) <= len(candidates):
            return candidates[int(answer) - 1]
    raise BadInputError("choice_needed", "\n".join([f"{folder} has several suites; choose one:", *lines]))


def choose_suite(folder: Path, choices: Choices) -> tuple[Candidate, list[Candidate]]:
    """Returns the suite to set up, and the others in the folder. It asks if none stands out."""
    framework = _framework_named(choices.framework) if choices.framework else None
    if choices.entry:
        return _named_suite(folder, choices.entry, framework, choices), []
    candidates = find_candidates(folder.resolve(), framework)
    if choices.command and framework == "command" and len(candidates) != 1:
        return Candidate("command", folder.resolve()), []
    if not candidates:
        wanted = (
            f"no {framework} suite"
            if framework
            else "no Promptfoo config, Inspect task, DeepEval or pytest test, dataset, or program that writes to "
            "$EVALLEDGER_RESULTS"
        )
        if choices.ask and (entry := choices.ask(f"{folder} has {wanted}. Which file is the suite?").strip()):
            return _named_suite(folder, entry, framework, choices), []
        raise BadInputError("suite_not_found", f"{folder} has {wanted}; name the suite with --entry and --framework")
    is_clear = len(candidates) == 1 or candidates[0].rank < candidates[1].rank
    chosen = candidates[0] if is_clear else _asked_among(folder, candidates, choices)
    return chosen, [one for one in candidates if one != chosen]
