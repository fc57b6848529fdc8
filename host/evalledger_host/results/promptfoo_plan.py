"""How many rows a whole Promptfoo run gives, from the config that its `.json` carries.

A filter leaves the config whole and the rows short, which is how a filtered run is found out. Where the
config only points at its tests, or narrows some of them, it gives a floor, and the rows say the rest.
"""

from collections import Counter
from math import prod
from typing import Any, NamedTuple

from evalledger_host.results.json_stream import JsonStream
from evalledger_host.results.native import whole


class _Test(NamedTuple):
    """All that bears on the number of a test's rows."""

    variables: tuple[tuple[str, int], ...]
    expands: bool
    repeat: int | None
    narrowed: bool
    open_ended: bool


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _alternatives(value: Any) -> int:
    """A list of strings makes one test of each."""
    return len(value) if isinstance(value, list) and value and isinstance(value[0], str) else 1


def _test(value: Any) -> _Test:
    test = _mapping(value)
    variables, options = _mapping(test.get("vars")), _mapping(test.get("options"))
    from_files = any(isinstance(item, str) and item.startswith("file://") for item in variables.values())
    return _Test(
        variables=tuple((name, _alternatives(item)) for name, item in variables.items()),
        expands=not options.get("disableVarExpansion"),
        repeat=whole(options.get("repeat")),
        narrowed="providers" in test or "prompts" in test,
        open_ended=from_files or not test or "path" in test or isinstance(test.get("vars"), str | list),
    )


class Plan:
    def __init__(self) -> None:
        self.repeat: int | None = None
        self.columns = 0
        self._tests: Counter[_Test] = Counter()
        self._config: dict[str, Any] = {}

    def read_config(self, stream: JsonStream) -> None:
        for key in stream.members():
            if key == "tests" and stream.peek() == "[":
                self._tests.update(_test(stream.value()) for _ in stream.items())
            elif key in ("defaultTest", "scenarios", "prompts", "providers", "evaluateOptions"):
                self._config[key] = stream.value()

    @property
    def trials(self) -> int | None:
        default = _test(self._config.get("defaultTest"))
        return None if any(test.repeat for test in (default, *self._tests)) else self.repeat

    def _configured_columns(self) -> int:
        prompts, providers = self._config.get("prompts"), self._config.get("providers")
        if not isinstance(prompts, list) or not isinstance(providers, list):
            return 0
        settings = [_mapping(provider) for provider in providers]
        settings += [_mapping(inner) for provider in settings for inner in provider.values()]
        return 0 if any("prompts" in provider for provider in settings) else len(prompts) * len(providers)

    @property
    def variants(self) -> int:
        return max(self.columns, self._configured_columns(), 1)

    def rows(self, found: int) -> int:
        given = self._config.get("defaultTest")
        default = _test(given)
        repeat = self.repeat or whole(_mapping(self._config.get("evaluateOptions")).get("repeat")) or 1
        exact = bool(self._tests and self.repeat) and not self._config.get("scenarios")
        floor, variants = 0, self.variants
        defaults = dict(default.variables)
        of_defaults = prod(defaults.values())
        for test, count in self._tests.items():
            narrowed = test.narrowed or default.narrowed
            exact = exact and not (narrowed or test.open_ended or (given and default.open_ended))
            inherited = of_defaults // prod(defaults.get(name, 1) for name, _ in test.variables)
            own = prod(alternatives for _, alternatives in test.variables)
            combinations = inherited * own if test.expands and default.expands else 1
            floor += count * combinations * (test.repeat or default.repeat or repeat) * (1 if narrowed else variants)
        return floor if exact else max(floor, found)
