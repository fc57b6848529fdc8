"""A workflow version is kept for good and travels in every bundle, so a secret in one cannot be taken back."""

import re

from evalledger_host.workflows.yaml_file import Place, YamlFile

_ALWAYS = re.compile(r"(API[_-]?KEY|ACCESS_KEY|SECRET_KEY|CLIENT_SECRET|PASSWORD)$", re.IGNORECASE)
# These also name harmless things, such as EOS_TOKEN, so the value must look the part too.
_SOMETIMES = re.compile(r"(KEY|TOKEN|SECRET)$", re.IGNORECASE)
_OPAQUE = re.compile(r"[\w+=-][\w./+=-]{15,}")


def report_secrets(source: YamlFile) -> None:
    settings: list[tuple[Place, str, object]] = []
    if isinstance(variables := source.get("environment", "env"), dict):
        settings += [(("environment", "env", name), name, value) for name, value in variables.items()]
    if isinstance(arguments := source.get("runner", "args"), list):
        for number, argument in enumerate(map(str, arguments)):
            if named := re.fullmatch(r"(?:--?[\w-]+=)?([\w-]+)=(.*)", argument):
                settings.append((("runner", "args", number), named[1], named[2]))
    for place, name, value in settings:
        if _ALWAYS.search(name) or (_SOMETIMES.search(name) and _OPAQUE.fullmatch(str(value))):
            source.report(place, f"`{name}` looks like a secret, and a workflow is recorded for good: remove it")
