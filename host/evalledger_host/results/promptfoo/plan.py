"""Works out how many rows a whole Promptfoo run gives, from the config that its `.json` carries.

A filter leaves the config whole and the rows short, which is how a filtered run is found out. Where the
config only points at its tests, or narrows some of them, the plan is unknown.
"""

import re
from collections import Counter
from math import prod
from typing import Any, NamedTuple

from evalledger_host.results.common.json_stream import JsonStream
from evalledger_host.results.common.native import NativeRow, as_dict, whole_number

_MANY_FILES = re.compile(r"file://.*[*?[{(]")
_MAX_REMEMBERED = 100_000


class _TestShape(NamedTuple):
    """All that bears on the number of a test's rows."""

    variables: tuple[tuple[str, int], ...]
    expands: bool
    repeat: int | None
    is_narrowed: bool
    is_open_ended: bool


def _alternatives(value: Any) -> int:
    """Returns how many tests a variable expands to. A list of strings makes one test of each."""
    return len(value) if isinstance(value, list) and value and isinstance(value[0], str) else 1


def _shape_of(value: Any) -> _TestShape:
    test = as_dict(value)
    variables, options = as_dict(test.get("vars")), as_dict(test.get("options"))
    is_open_ended = not isinstance(value, dict) or "path" in test or isinstance(test.get("vars"), str | list)
    alternatives = []
    for name, item in variables.items():
        alternatives.append((name, _alternatives(item)))
        if isinstance(item, str) and _MANY_FILES.match(item):
            is_open_ended = True
    return _TestShape(
        variables=tuple(alternatives),
        expands=not options.get("disableVarExpansion"),
        repeat=whole_number(options.get("repeat")),
        is_narrowed="providers" in test or "prompts" in test,
        is_open_ended=is_open_ended,
    )


class ConfigPlan:
    """Gathers a file's config and counts its rows, to say at the end what was planned."""

    def __init__(self) -> None:
        self.repeat: int | None = None
        self.columns = 0
        self.filters_providers = False
        self.rows_found = 0
        self._distinct_rows: set[int] = set()
        self._tests: Counter[_TestShape] = Counter()
        self._config: dict[str, Any] = {}

    def count(self, row: NativeRow) -> None:
        self.rows_found += 1
        if len(self._distinct_rows) < _MAX_REMEMBERED:
            self._distinct_rows.add(hash(repr((row.name, row.input, row.expected, row.variant, row.twin_key))))

    def read_config(self, stream: JsonStream) -> None:
        """Reads the parts of the file's `config` that bear on the plan."""
        for key in stream.members():
            if key == "tests" and stream.peek() == "[":
                self._tests.update(_shape_of(stream.value()) for _ in stream.items())
            elif key in ("defaultTest", "scenarios", "prompts", "providers", "evaluateOptions"):
                self._config[key] = stream.value()

    @property
    def trials(self) -> int | None:
        """The number of trials of every test, or None if it is unknown or a test sets its own."""
        default = _shape_of(self._config.get("defaultTest"))
        return None if any(test.repeat for test in (default, *self._tests)) else self.repeat

    def _configured_columns(self) -> int:
        """Returns the number of prompts times providers, or 0 if the config does not establish it."""
        prompts, providers = self._config.get("prompts"), self._config.get("providers")
        if not isinstance(prompts, list) or not isinstance(providers, list):
            return 0
        settings = [as_dict(provider) for provider in providers]
        settings += [as_dict(inner) for provider in settings for inner in provider.values()]
        return 0 if any("prompts" in provider for provider in settings) else len(prompts) * len(providers)

    @property
    def variants(self) -> int | None:
        """The number of prompts times providers, or None if the file does not say."""
        return max(self.columns, self._configured_columns()) or None

    def _lists_every_row(self, default: _TestShape) -> bool:
        knows_columns = self._configured_columns() or (self.columns and not self.filters_providers)
        if not self._tests or not knows_columns or self._config.get("scenarios"):
            return False
        return not any(test.is_narrowed or test.is_open_ended for test in (default, *self._tests))

    def planned_rows(self) -> int | None:
        """Returns the number of rows in a whole run, or None if the config does not establish it."""
        default = _shape_of(self._config.get("defaultTest") or {})
        if not self._lists_every_row(default):
            return None
        repeat = self.repeat or whole_number(as_dict(self._config.get("evaluateOptions")).get("repeat")) or 1
        # An older file does not record `--repeat`. Its config stands only if the rows repeat as often as that says.
        if self.repeat is None and self.rows_found != len(self._distinct_rows) * repeat:
            return None
        defaults = dict(default.variables)
        of_defaults = prod(defaults.values())
        of_one_column = 0
        for test, count in self._tests.items():
            inherited = of_defaults // prod(defaults.get(name, 1) for name, _ in test.variables)
            own = prod(alternatives for _, alternatives in test.variables)
            combinations = inherited * own if test.expands and default.expands else 1
            of_one_column += count * combinations * (test.repeat or default.repeat or repeat)
        return of_one_column * (self.variants or 1)
