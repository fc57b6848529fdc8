"""The scorers that an Inspect log lists, and the settings that make each one the same grader in two runs."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from evalledger_host.results.inspect.models import LogHeader

_WITHOUT_A_MODEL = ("answer", "choice", "exact", "f1", "includes", "match", "math", "pattern")
_GRADING_ROLE = re.compile("grad|judg|scor", re.IGNORECASE)


@dataclass
class ListedScorer:
    """A scorer's settings and, if it returns a dict, the `members` of it for which the log has metrics."""

    settings: dict[str, Any]
    members: list[str] = field(default_factory=list)


def _without_addresses(value: Any) -> Any:
    """Reduces each model in a value to its name and config. Its address and key are the gateway's, and new each run."""
    if isinstance(value, list):
        return [_without_addresses(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "model" in value and "config" in value:
        config = value["config"] if isinstance(value["config"], dict) else {}
        return {"model": value["model"], "config": {key: item for key, item in config.items() if item is not None}}
    return {key: _without_addresses(item) for key, item in value.items()}


def _settings(function: str, options: dict[str, Any], roles: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings that identify a scorer: its function, its options and its judges' models.

    A role is the scorer's if an option names it or its name is a judge's. Any other is part of the subject.
    """
    given = list(options.values())
    named = [value.get("name") if isinstance(value, dict) else value for value in given]
    judges = {role: model for role, model in roles.items() if role in named or _GRADING_ROLE.search(role)}
    return {
        "scorer": function,
        "options": _without_addresses(options),
        "roles": {} if function in _WITHOUT_A_MODEL else _without_addresses(judges),
    }


def _unqualified(name: str) -> str:
    return name.rpartition("/")[2]


def listed_scorers(header: LogHeader) -> dict[str, ListedScorer]:
    """Returns the log's scorers, by the names that samples have their scores under.

    An old log, or one that was scored again, may list a scorer only in its results.
    """
    roles = header.eval.model_roles or {}
    listed: dict[str, ListedScorer] = {}
    repeats: Counter[str] = Counter()
    for scorer in header.eval.scorers or []:
        function = _unqualified(scorer.name)
        name = scorer.score_name or function
        while name in listed:  # Inspect calls the second `match` of a task `match1`.
            repeats[function] += 1
            name = f"{function}{repeats[function]}"
        listed[name] = ListedScorer(_settings(function, scorer.options or {}, roles))
    for metrics in header.results.scores if header.results else []:
        stated = metrics.scorer or metrics.name
        name = stated if stated in listed else _unqualified(stated)
        if name not in listed:
            listed[name] = ListedScorer(_settings(name, metrics.params or {}, roles))
        if metrics.name not in (stated, name):
            listed[name].members.append(metrics.name)
    return listed
